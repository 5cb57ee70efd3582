// Light or dark: the system's choice, until the user makes another.

const THEME = "truenear.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement.dataset;

export function isDark() {
  return root.theme ? root.theme === "dark" : system.matches;
}

export function toggleTheme() {
  const dark = !isDark();
  root.theme = dark === system.matches ? "" : dark ? "dark" : "light";
  try {
    localStorage.setItem(THEME, root.theme);
  } catch {
    // Without storage, the choice lasts until the page is loaded again.
  }
  dispatchEvent(new Event("theme"));
}

try {
  root.theme = localStorage.getItem(THEME) ?? "";
} catch {
  // The system's choice stands.
}
system.addEventListener("change", () => dispatchEvent(new Event("theme")));
