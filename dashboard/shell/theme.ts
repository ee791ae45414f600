const ITEM = 'catnap.theme.v1'

export const THEMES = ['system', 'light', 'dark'] as const
export type Theme = (typeof THEMES)[number]

export function storedTheme(): Theme {
  return THEMES.find((theme) => theme === localStorage.getItem(ITEM)) ?? 'system'
}

export function applyTheme(theme: Theme): void {
  localStorage.setItem(ITEM, theme)
  document.documentElement.dataset.theme = theme
}
