// Living inside a notebook, which takes keys such as x, m and Down for itself.

/** Keys pressed in this element stay in it. Only Escape leaves it, and the keys that save and run are passed on. */
export function keepKeys(element) {
  element.setAttribute("data-lm-suppress-shortcuts", "true");
  element.addEventListener("keydown", (event) => {
    event.stopPropagation();
    const cell = element.closest(".jp-Cell");
    if (!cell || event.defaultPrevented) return;
    const saves = event.key === "s" && (event.ctrlKey || event.metaKey);
    const runs = event.key === "Enter" && event.shiftKey;
    if (runs || (event.key === "Escape" && !event.target.matches("input[type=search]"))) cell.focus();
    if (saves || runs) {
      event.preventDefault();
      cell.dispatchEvent(new KeyboardEvent("keydown", event));
    }
  });
  return element;
}
