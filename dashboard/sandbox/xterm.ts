// xterm.js under a policy without 'unsafe-inline'. It is loaded only when a terminal is shown.
import { FitAddon } from '@xterm/addon-fit'
import { Terminal } from '@xterm/xterm'

// It writes a cell's own colours into a style attribute, which the policy refuses. The object model is allowed.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === 'style') this.style.cssText = value
  else Element.prototype.setAttribute.call(this, name, value)
}

function createElement(tag: string): HTMLElement {
  const element = document.createElement(tag)
  if (tag === 'style') element.nonce = document.querySelector<HTMLElement>('link[rel=stylesheet]')?.nonce ?? ''
  return element
}

/** The document, except that its style elements have the page's nonce. */
const documentWithNonce = new Proxy(document, {
  get(target, name): unknown {
    const value: unknown = name === 'createElement' ? createElement : Reflect.get(target, name)
    return typeof value === 'function' ? value.bind(target) : value
  },
})

export interface Screen {
  xterm: Terminal
  fit: () => void
}

export function openScreen(parent: HTMLElement): Screen {
  const { fontFamily, backgroundColor: background, color: foreground } = getComputedStyle(parent)
  const xterm = new Terminal({
    documentOverride: documentWithNonce,
    fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 10_000,
    minimumContrastRatio: 4.5,
    theme: { background, foreground, cursor: '#a99cff', selectionBackground: '#6d5ce866' },
  })
  const addon = new FitAddon()
  xterm.loadAddon(addon)
  xterm.open(parent)
  const fit = (): void => {
    // A hidden tab has no size.
    if (parent.clientWidth > 0) addon.fit()
  }
  return { xterm, fit }
}
