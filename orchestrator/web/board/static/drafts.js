// Back brings a form back as it was typed, together with the revision that it was filled from.
// The browser's own memory is off (autocomplete): it would put old text over a newer hidden revision.
"use strict";

for (const form of document.querySelectorAll("form[data-draft]")) {
  const fields = [...form.querySelectorAll("input:not([type=hidden]), textarea, select, [name=base]")];
  const part = (field) => (field.type === "checkbox" ? "checked" : "value");
  const cameBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  const draft = cameBack ? history.state?.draft : null;
  for (const field of fields) {
    if (draft && field.name in draft) field[part(field)] = draft[field.name];
  }
  const keep = (typed) => history.replaceState({ draft: typed }, "");
  keep(draft);
  for (const event of ["input", "change"]) {
    document.addEventListener(event, () => keep(Object.fromEntries(fields.map((one) => [one.name, one[part(one)]]))));
  }
}
