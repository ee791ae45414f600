// What changes in a request on its way to the guest, and in the reply on its way back.
import { endToEnd, type Header, withHeader } from '../../protocol/headers.ts'
import { isOurCookie, TOKEN_HEADERS, withoutToken } from './credentials.ts'

/** Cloudflare's own, those of the framing and the handshake, which hostd writes, and those that are set here. */
const DROPPED =
  /^(cf-.*|mf-.*|cdn-loop|content-length|sec-websocket-(key|version|extensions)|x-forwarded-.*|x-real-ip|forwarded)$/
const OUR_CREDENTIALS = /^bearer +(catnap_(operator_|join_)?[a-z0-9]{40}$|catnap-session-)/i

interface Origins {
  /** As the visitor has it. */
  outer: URL
  port: number
  preserveHost: boolean
}

function cleaned([name, value]: Header): Header[] {
  if (DROPPED.test(name) || TOKEN_HEADERS.includes(name) || (name === 'authorization' && OUR_CREDENTIALS.test(value)))
    return []
  if (name === 'referer') return [[name, withoutToken(value)]]
  if (name !== 'cookie') return [[name, value]]
  const others = value.split(';').filter((pair) => !isOurCookie(pair))
  return others.length > 0 ? [[name, others.join(';').trim()]] : []
}

/**
 * Dev servers refuse a `Host` that they do not know, and frameworks compare it with `Origin`. So by default all
 * of them say localhost, as they would on the developer's own machine.
 */
export function toGuest(given: Headers, { outer, port, preserveHost }: Origins): Header[] {
  // Cloudflare compresses for the visitor, which spares the guest's CPU.
  const headers = withHeader(endToEnd([...given]).flatMap(cleaned), 'accept-encoding', 'identity')
  const visitor = given.get('CF-Connecting-IP')
  if (visitor) headers.push(['x-forwarded-for', visitor])
  if (preserveHost) {
    const forwarded: Header[] = [
      ['x-forwarded-host', outer.host],
      ['x-forwarded-proto', outer.protocol.slice(0, -1)],
    ]
    return [...withHeader(headers, 'host', outer.host), ...forwarded]
  }
  const inner = new URL(`http://localhost:${port}`).host
  return withHeader(headers, 'host', inner).map(([name, value]) => {
    const isOwn = (name === 'origin' || name === 'referer') && URL.parse(value)?.origin === outer.origin
    return [name, isOwn ? `http://${inner}${value.slice(outer.origin.length)}` : value]
  })
}

export function toVisitor(given: Header[], { outer, port }: Origins): Headers {
  const inner = new RegExp(
    `^(https?:)?//(localhost|127\\.0\\.0\\.1|0\\.0\\.0\\.0|\\[::1\\])(:${port})${port === 80 ? '?' : ''}(?=$|[/?#])`,
    'i',
  )
  const headers = new Headers()
  for (const [name, value] of given) {
    const lowerName = name.toLowerCase()
    if (lowerName === 'location') headers.append(name, value.replace(inner, outer.origin))
    // A cookie for the whole domain would reach every other preview.
    else if (lowerName === 'set-cookie' && !isOurCookie(value))
      headers.append(name, value.replaceAll(/;\s*domain\s*=[^;]*/gi, ''))
    else if (!/^(set-cookie|alt-svc|clear-site-data|mf-.*)$/.test(lowerName)) headers.append(name, value)
  }
  return headers
}
