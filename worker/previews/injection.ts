// Adds scripts to a preview's pages. They are files on its own origin, which `script-src 'self'` allows.
import type { StoredPreview } from './previews.ts'

export const SCRIPT_PATHS = { console: '/__catnap/console.js', own: '/__catnap/script.js' }

/** Posts `{source: "catnap", type, level, message, stack, url, at}` to the embedding page. */
export function consoleRelay(targetOrigin: string): string {
  return `(() => {
  if (parent === window) return
  const show = (value) => {
    try {
      if (value instanceof Error) return value.stack || String(value)
      return (typeof value === 'object' && JSON.stringify(value)) || String(value)
    } catch {
      return Object.prototype.toString.call(value)
    }
  }
  const post = (type, level, message, stack) => {
    const text = { message: message.slice(0, 10000), stack: typeof stack === 'string' ? stack.slice(0, 10000) : null }
    const report = { source: 'catnap', type, level, ...text, url: location.href, at: new Date().toISOString() }
    parent.postMessage(report, ${JSON.stringify(targetOrigin)})
  }
  for (const level of ['debug', 'log', 'info', 'warn', 'error']) {
    const original = console[level]
    console[level] = (...values) => {
      post('console', level, values.map(show).join(' '))
      original.apply(console, values)
    }
  }
  addEventListener('error', ({ message, error, target }) => {
    post('error', 'error', message ?? 'Failed to load ' + (target.src || target.href), error?.stack)
  }, true)
  addEventListener('unhandledrejection', ({ reason }) => {
    post('unhandledrejection', 'error', reason instanceof Error ? String(reason) : show(reason), reason?.stack)
  })
})()
`
}

export function scriptsOf({ relayConsoleTo, hasScript }: StoredPreview): string[] {
  return [...(relayConsoleTo ? [SCRIPT_PATHS.console] : []), ...(hasScript ? [SCRIPT_PATHS.own] : [])]
}

/** False for a part of a page that a script fetches. */
export function asksForPage({ method, headers }: Request): boolean {
  return /^(GET|POST)$/.test(method) && /^(document|i?frame)$/.test(headers.get('Sec-Fetch-Dest') ?? 'document')
}

/** The rewriter cannot read UTF-16. */
export function takesScripts(request: Request, { status, headers, body }: Response): boolean {
  const isHtml = /^text\/html\b(?!.*utf-16)/i.test(headers.get('Content-Type') ?? '')
  return asksForPage(request) && isHtml && body !== null && status !== 206
}

/** First in `head`, or else before the first element, so that they run ahead of the page's own. */
export function withScripts(response: Response, paths: string[]): Response {
  let tags = paths.map((path) => `<script src="${path}"></script>`).join('')
  const takeTags = (): string => {
    const taken = tags
    tags = ''
    return taken
  }
  const rewritten = new HTMLRewriter()
    .on('*', {
      element(element) {
        if (tags && element.tagName === 'head') element.prepend(takeTags(), { html: true })
        else if (tags && element.tagName !== 'html') element.before(takeTags(), { html: true })
      },
    })
    .onDocument({ end: (end) => void end.append(takeTags(), { html: true }) })
    .transform(response)
  // They describe the page as the guest has it.
  for (const name of ['Content-Length', 'ETag', 'Last-Modified']) rewritten.headers.delete(name)
  return rewritten
}
