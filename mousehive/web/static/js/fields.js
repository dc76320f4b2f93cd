// Lists and number fields.

// Each choice is a value, or a pair of a value and its label.
export function setChoices(select, choices, chosen) {
  const options = choices.map((choice) => (Array.isArray(choice) ? new Option(choice[1], choice[0]) : new Option(choice, choice)));
  const isSame = options.length === select.length && options.every((option, index) => option.isEqualNode(select[index]));
  if (!isSame) select.replaceChildren(...options); // replacing them would close an open list
  select.value = chosen;
}

// A path without the leading folders that are not needed to tell it from the other names.
export function shortName(name, names) {
  const parts = name.split("/");
  for (let first = parts.length - 2; first > 0; first--) {
    const tail = `/${parts.slice(first).join("/")}`;
    if (!names.some((other) => other !== name && other.endsWith(tail))) return `…${tail}`;
  }
  return name;
}

export const policyChoices = (names) => names.map((name) => [name, shortName(name, names)]);

// Leaves alone what is being typed. `defaultValue` holds the last number that was shown or taken.
export function showNumber(input, number) {
  const isTyping = input === document.activeElement && input.value !== input.defaultValue;
  if (!isTyping && input.value !== String(number)) input.value = number;
  if (input.defaultValue !== String(number)) input.defaultValue = number;
}

export function restoreNumber(input) {
  input.value = input.defaultValue;
}

// What was typed. If that is not allowed, this puts the last number back, and throws the reason.
export function takeNumber(input) {
  if (input.checkValidity()) {
    input.defaultValue = input.value &&= String(input.valueAsNumber);
    return input.value;
  }
  restoreNumber(input);
  const name = input.getAttribute("aria-label") ?? input.labels[0].textContent.trim();
  throw new Error(`${name} must be a whole number from ${input.min} to ${Number(input.max).toLocaleString("en")}.`);
}
