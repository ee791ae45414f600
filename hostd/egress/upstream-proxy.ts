import http from 'node:http'
import https from 'node:https'
import net from 'node:net'
import { answerTo } from '../sockets/http.ts'
import type { Target } from './policy.ts'
import { describeTarget } from './refusal.ts'

/** An operator's HTTP proxy. Every connection is a CONNECT, whatever its protocol. */
export class UpstreamProxy {
  readonly #url: URL
  readonly #credentials: Record<string, string> = {}

  constructor(text: string) {
    const url = URL.parse(text)
    // The text is not quoted, since it may hold a password.
    if (!url || !/^https?:$/.test(url.protocol))
      throw new Error('the egress proxy must be a URL such as http://user:password@proxy.example.com:3128')
    if (url.username) {
      const pair = [url.username, url.password].map(decodeURIComponent).join(':')
      this.#credentials['Proxy-Authorization'] = `Basic ${Buffer.from(pair).toString('base64')}`
    }
    this.#url = new URL(url.origin)
  }

  /** Its errors reach the guest, so they leave out where the proxy is. */
  async connect(target: Target, signal: AbortSignal): Promise<net.Socket> {
    const path = describeTarget(target)
    const isSecure = this.#url.protocol === 'https:'
    const { hostname } = this.#url
    const request = (isSecure ? https : http).request(this.#url, {
      method: 'CONNECT',
      path,
      headers: { ...this.#credentials, Host: path },
      // Or Node would take it from the Host header.
      servername: hostname.startsWith('[') || net.isIP(hostname) ? '' : hostname,
      agent: false,
      signal,
    })
    const { reply, switched } = await answerTo(request.end()).catch((cause: NodeJS.ErrnoException) => {
      throw new Error(`the operator's proxy cannot be reached (${cause.code})`, { cause })
    })
    if (reply.statusCode === 200 && switched instanceof net.Socket) return switched
    switched?.destroy()
    throw new Error(`the operator's proxy answered with status ${reply.statusCode}`)
  }
}
