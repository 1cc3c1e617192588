// Asks the console for something. A failure is an Error with words for the reader, and perhaps the field at fault.
export async function ask(address, options = {}) {
  let response;
  try {
    response = await fetch(address, { ...options, headers: { Accept: "application/json" } });
  } catch {
    throw new Error("The console is not answering. Check your connection, and try again.");
  }
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: `The console could not answer (${response.status}).` }));
  throw Object.assign(new Error(reply.error), reply);
}

export function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

export function debounced(action, delay) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(action, delay, ...given);
  };
}
