// xterm.js under a policy without 'unsafe-inline'. It is loaded only when a terminal is shown.
import { FitAddon } from '@xterm/addon-fit'
import { Terminal } from '@xterm/xterm'

// It writes a cell's own colours into a style attribute, which the policy refuses. The object model is allowed.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === 'style') this.style.cssText = value
  else Element.prototype.setAttribute.call(this, name, value)
}

/** It makes its style elements as it opens, and has no option for a nonce. Its `documentOverride` misses the scrollbar's. */
function openWithNonce(xterm: Terminal, parent: HTMLElement): void {
  const nonce = document.querySelector<HTMLElement>('link[rel=stylesheet]')?.nonce
  const create = document.createElement.bind(document)
  const value = (tag: string): HTMLElement => Object.assign(create(tag), tag === 'style' && { nonce })
  Object.defineProperty(document, 'createElement', { value, configurable: true })
  try {
    xterm.open(parent)
  } finally {
    Reflect.deleteProperty(document, 'createElement')
  }
}

export interface Screen {
  xterm: Terminal
  fit: () => void
}

export function openScreen(parent: HTMLElement): Screen {
  const { fontFamily, backgroundColor: background, color: foreground } = getComputedStyle(parent)
  const xterm = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 10_000,
    minimumContrastRatio: 4.5,
    theme: { background, foreground, cursor: '#a99cff', selectionBackground: '#6d5ce866' },
  })
  const addon = new FitAddon()
  xterm.loadAddon(addon)
  openWithNonce(xterm, parent)
  const fit = (): void => {
    // A hidden tab has no size.
    if (parent.clientWidth > 0) addon.fit()
  }
  return { xterm, fit }
}
