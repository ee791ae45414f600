// What setup/dashboard.ts builds, and package.json calls "#dashboard-files".

/** The names of the files that the page itself loads. */
export const entry: Record<'script' | 'styles' | 'icon', string>
/** By name. Each name has a hash of the text. */
export const files: Map<string, { type: string; text: string }>
