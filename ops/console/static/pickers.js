// Suggests items as a name is typed, and a field's values. Both only help: what is typed is checked when it is sent.
import { ask, debounced } from "./requests.js";

const listOf = (input) => document.getElementById(input.getAttribute("aria-controls"));

function show(input, isOpen) {
  listOf(input).hidden = !isOpen;
  input.setAttribute("aria-expanded", isOpen);
  input.removeAttribute("aria-activedescendant");
}

function choose(input, option) {
  input.value = option.dataset.name;
  input.form.elements.item_id.value = option.dataset.id;
  show(input, false);
}

function move(input, step) {
  const options = [...listOf(input).children];
  const current = options.findIndex((each) => each.id === input.getAttribute("aria-activedescendant"));
  const next = options.at(current < 0 && step < 0 ? -1 : (current + step) % options.length);
  for (const each of options) each.setAttribute("aria-selected", each === next);
  input.setAttribute("aria-activedescendant", next.id);
  next.scrollIntoView({ block: "nearest" });
}

const suggestItems = debounced(async (input) => {
  const [text, address] = [input.value, new URL(input.dataset.suggest, location)];
  address.searchParams.set("q", text);
  const found = text.trim() ? await ask(address).then((reply) => reply.text(), () => "") : "";
  if (text !== input.value || input !== document.activeElement || input.form.querySelector(".refusal")) return;
  const list = listOf(input);
  list.innerHTML = found;
  [...list.children].forEach((option, number) => (option.id = `${list.id}-${number}`));
  show(input, list.children.length > 0);
}, 120);

const suggestValues = debounced(async (input) => {
  const query = new URLSearchParams({ field: input.dataset.values || input.form.elements.field.value, q: input.value });
  const values = await ask(`/suggest/values?${query}`).then((reply) => reply.json(), () => []);
  input.list?.replaceChildren(...values.map((value) => new Option(value)));
}, 120);

export function watchPickers() {
  document.addEventListener("input", ({ target }) => {
    if (target.matches("[data-values]")) suggestValues(target);
    if (!target.matches("[data-suggest]")) return;
    target.form.elements.item_id.value = "";
    target.form.querySelector(".refusal")?.remove();
    suggestItems(target);
  });
  document.addEventListener("focusin", ({ target }) => target.matches("[data-values]") && suggestValues(target));
  document.addEventListener("focusout", ({ target }) => target.matches("[data-suggest]") && show(target, false));
  document.addEventListener("mousedown", (event) => {
    const list = event.target.closest(".picker [role=listbox]");
    if (!list) return;
    event.preventDefault(); // the field keeps the focus
    const option = event.target.closest("[role=option]");
    if (option) choose(list.parentElement.querySelector("[data-suggest]"), option);
  });
  document.addEventListener("keydown", (event) => {
    const input = event.target;
    if (!input.matches("[data-suggest][aria-expanded=true]")) return;
    const active = document.getElementById(input.getAttribute("aria-activedescendant"));
    if (event.key === "ArrowDown" || event.key === "ArrowUp") move(input, event.key === "ArrowDown" ? 1 : -1);
    else if (event.key === "Enter" && active) choose(input, active);
    else if (event.key === "Escape") show(input, false);
    else return event.key === "Enter" && show(input, false);
    event.preventDefault();
  });
}
