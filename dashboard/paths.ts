export const ROOT = '/dashboard'

export function pathTo(...segments: string[]): string {
  return [ROOT, ...segments.map(encodeURIComponent)].join('/')
}
