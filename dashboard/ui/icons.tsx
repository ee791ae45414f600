import type { VNode } from 'preact'

/** Strokes on a grid of 16. */
const PATHS = {
  sandboxes: 'M8 1.8l5.5 3v6.4L8 14.2l-5.5-3V4.8zM2.7 4.9L8 7.8l5.3-2.9M8 7.8v6.2',
  runs: 'M4.5 2.5v11l8.5-5.5z',
  simulations: 'M6 2h4M6.5 2v4L3 12.5a1 1 0 0 0 .9 1.5h8.2a1 1 0 0 0 .9-1.5L9.5 6V2M4.6 10h6.8',
  templates: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  usage: 'M2.5 2v11.5H14M5.5 11V8M8.5 11V4.5M11.5 11V6.5',
  events: 'M1.5 8h3l2-5 3 10 2-5h3',
  audit: 'M8 1.8l5 1.9v4c0 3-2 5.3-5 6.5-3-1.2-5-3.5-5-6.5v-4zM5.8 8l1.6 1.6 2.8-3',
  keys: 'M7.5 8.5L13.5 2.5M11.5 4.5l2 2M8 10.7a2.9 2.9 0 1 1-5.8 0 2.9 2.9 0 0 1 5.8 0',
  secrets: 'M3.5 7h9v6.5h-9zM5.5 7V4.8a2.5 2.5 0 0 1 5 0V7',
  hosts: 'M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.8h.1M4.5 11.2h.1',
  menu: 'M2.5 4h11M2.5 8h11M2.5 12h11',
  moon: 'M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z',
  folder: 'M2 3.5h4l1.5 2H14V13H2z',
  file: 'M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5',
  warning: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1',
}
export type IconName = keyof typeof PATHS

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  )
}

export function Logo(): VNode {
  return <img class="logo" alt="" src={document.querySelector<HTMLLinkElement>('link[rel=icon]')?.href} />
}
