// Posts forms without leaving the page, so that a refusal keeps all that was typed, and loads the slow parts of a page.
import { watchPickers } from "./pickers.js";
import { ask, debounced, element } from "./requests.js";

const HEALTH_MS = 4000;
const TOAST_MS = 6000;

const byId = (id) => document.getElementById(id);
const here = () => location.pathname + location.search;
let toastTimer;
let latestSwap = 0;

function toast(text, kind = "") {
  byId("toast").replaceChildren(element("p", kind, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS + 40 * text.length);
}

async function loadFragment(holder) {
  const address = holder.dataset.fragment;
  delete holder.dataset.fragment;
  try {
    holder.innerHTML = await (await ask(address)).text();
  } catch (failure) {
    holder.replaceChildren("quiet" in holder.dataset ? "" : element("p", "notice bad", failure.message));
  }
  holder.removeAttribute("aria-busy");
}

function settle() {
  for (const holder of document.querySelectorAll("[data-fragment]")) {
    if (!holder.closest("details:not([open])")) loadFragment(holder);
  }
  const main = byId("main");
  if (main?.dataset.note) toast(main.dataset.note);
  delete main?.dataset.note;
  const menu = document.querySelector(".side nav");
  if (menu) menu.scrollLeft = (menu.querySelector("[aria-current]")?.offsetLeft ?? 0) - menu.clientWidth / 3;
}

// Draws a part of the page afresh from `address`, and keeps the scroll and the focus.
async function swap(address, id, focusId = document.activeElement.id) {
  const turn = ++latestSwap;
  const fresh = new DOMParser().parseFromString(await (await ask(address)).text(), "text/html");
  if (turn !== latestSwap) return;
  if (!fresh.getElementById(id)) return location.assign(address);
  const hadFocus = byId(id).contains(document.activeElement);
  byId(id).replaceWith(fresh.getElementById(id));
  history.replaceState(null, "", address);
  if (hadFocus) (byId(focusId) ?? byId("main")).focus({ preventScroll: true });
  settle();
}

function confirmed(question) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    // The last question's `close` event may come after this one has been asked.
    dialog.onclose = () => dialog.open || resolve(dialog.returnValue === "yes");
  });
}

function clearRefusal(form) {
  form.querySelector(".refusal")?.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) {
    field.removeAttribute("aria-invalid");
    field.removeAttribute("aria-describedby");
  }
}

function refuse(form, { message, field, detail }) {
  if (!form.querySelector("input:not([type=hidden]), select")) return toast(message, "bad"); // a lone button has no room
  const notice = element("p", "notice bad refusal", message);
  notice.id = `refusal-${Date.now()}`;
  notice.role = "alert";
  if (detail) notice.append(element("small", "", `For whoever runs it: ${detail}`));
  form.append(notice);
  const input = [...form.elements].find((each) => each.name === field && each.type !== "hidden");
  input?.setAttribute("aria-invalid", "true");
  input?.setAttribute("aria-describedby", notice.id);
  input?.focus();
  notice.scrollIntoView({ block: "nearest" });
}

async function post(form, button) {
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !(await confirmed(form.dataset.confirm)))) return;
  const data = new FormData(form, button);
  const body = form.enctype === "multipart/form-data" ? data : new URLSearchParams([...data, ["back", here()]]);
  clearRefusal(form);
  form.setAttribute("aria-busy", "true");
  try {
    const { location: next } = await (await ask(form.getAttribute("action"), { method: "POST", body })).json();
    if (next !== here()) return location.assign(next);
    const opener = form.closest("details")?.querySelector("summary") ?? form.closest("section")?.querySelector("summary");
    await swap(next, "page", opener?.id || button?.id).catch(() => location.assign(next));
  } catch (failure) {
    refuse(form, failure);
  }
  form.removeAttribute("aria-busy");
}

async function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  try {
    await swap(`${form.getAttribute("action")}?${query}`, form.dataset.instant);
    const count = document.querySelector("[data-announce]");
    if (count) toast(count.textContent, "unseen");
  } catch (failure) {
    toast(failure.message, "bad");
  }
}

// When the health line changes, so has the shelf. The page follows, unless someone is typing or choosing in it.
async function watchHealth() {
  const holder = byId("health");
  if (holder && !document.hidden) {
    try {
      const line = new DOMParser().parseFromString(await (await ask(holder.dataset.watch)).text(), "text/html").body;
      if (line.textContent.trim() !== holder.textContent.trim()) {
        holder.replaceChildren(...line.childNodes);
        if (!document.querySelector("input:focus, select:focus, details[open], form[aria-busy]")) await swap(here(), "page");
      }
    } catch (failure) {
      holder.replaceChildren(element("p", "health down", failure.message));
    }
  }
  setTimeout(watchHealth, HEALTH_MS);
}

// A draft's cost follows the start that is being typed for it.
function retime(input) {
  const address = new URL(location);
  address.searchParams.set("at", input.value);
  if (byId(input.dataset.times)) swap(address, input.dataset.times).catch(() => {}); // half a date is no failure
}

const [filterSoon, retimeSoon] = [debounced(filter, 200), debounced(retime, 500)];

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "dialog" || !(form.method === "post" || form.dataset.instant)) return;
  event.preventDefault();
  if (form.method === "post") post(form, event.submitter);
  else filter(form);
});

document.addEventListener("input", ({ target }) => {
  const form = target.form;
  if (form?.dataset.instant) filterSoon(form);
  if (target.dataset.times) retimeSoon(target);
  const outdated = form?.dataset.outdates && byId(form.dataset.outdates);
  if (outdated) Object.assign(outdated, { disabled: true, textContent: "Check your corrections first" });
});

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file" || !target.files.length) return;
  clearRefusal(target.form);
  if (target.files[0].size > Number(target.dataset.limit)) refuse(target.form, { message: target.dataset.tooLarge });
  else post(target.form);
  target.value = ""; // so that the same file can be chosen again, once it is mended
});

document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.open) return;
    target.querySelectorAll("[data-fragment]").forEach(loadFragment);
    if (target.matches(".adder")) target.querySelector("input:not([type=hidden]), select")?.focus();
  },
  true,
);

// A picture that does not load leaves the placeholder behind it.
document.addEventListener("error", ({ target }) => target.matches?.(".picture img") && target.remove(), true);
for (const image of document.querySelectorAll(".picture img")) {
  if (image.complete && image.currentSrc && !image.naturalWidth) image.decode().catch(() => image.remove());
}

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll("[data-menu][open]")) menu.open = menu.contains(target);
});
document.addEventListener("keydown", ({ key }) => {
  const menu = key === "Escape" && document.querySelector("[data-menu][open]");
  if (menu) Object.assign(menu, { open: false }).querySelector("summary").focus();
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

watchPickers();
settle();
setTimeout(watchHealth, HEALTH_MS / 2);
