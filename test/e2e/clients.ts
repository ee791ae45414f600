// The far ends of a connection: a network that fails, a screen, and the CLI.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import net from 'node:net'
import { buffer, text } from 'node:stream/consumers'
import headless from '@xterm/headless'
import { expect, onTestFinished } from 'vitest'
import { Catnap } from '../../sdk/index.ts'

/** A way to the platform whose connections can be cut. */
export async function unreliable(platform) {
  const sockets = new Set()
  const server = net.createServer((near) => {
    const far = net.connect(Number(new URL(platform.url).port), '127.0.0.1')
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from)
      from.pipe(to)
      from.on('error', () => to.destroy()).on('close', () => sockets.delete(from))
    }
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const cut = () => sockets.forEach((socket) => socket.destroy())
  onTestFinished(() => (cut(), void server.close()))
  const url = `http://127.0.0.1:${server.address().port}`
  return { url, cut, catnap: new Catnap({ url, apiKey: platform.apiKey }) }
}

export function newScreen(size = { rows: 40, cols: 120 }) {
  const xterm = new headless.Terminal({ ...size, allowProposedApi: true, scrollback: 5000 })
  const lines = () => {
    const { active } = xterm.buffer
    return Array.from({ length: active.length }, (_, row) => active.getLine(row).translateToString(true))
  }
  return Object.assign(xterm, { lines, shows: (line) => expect.poll(lines).toContain(line) })
}

/** A session spoken by hand, which acknowledges nothing unless told to. */
export async function rawSession(platform, sandbox, token) {
  const socket = new WebSocket(
    `${platform.url.replace('http', 'ws')}/v1/sandboxes/${sandbox.id}/session?token=${token}`,
  )
  const messages = []
  socket.addEventListener('message', ({ data }) => messages.push(data === 'pong' ? { type: data } : JSON.parse(data)))
  const closed = once(socket, 'close').then(([{ code }]) => code)
  await once(socket, 'open')
  onTestFinished(() => socket.close())
  const send = (message) => socket.send(typeof message === 'string' ? message : JSON.stringify(message))
  return {
    messages,
    closed,
    send,
    gets: (message) => expect.poll(() => messages).toContainEqual(expect.objectContaining(message)),
  }
}

export function cliEnvironment(platform) {
  return { ...process.env, CATNAP_URL: '', CATNAP_API_KEY: '', CATNAP_HOME: platform.home }
}

export async function runProgram(program, args, { input = '', ...options }) {
  const child = spawn(program, args, options)
  child.stdin.on('error', () => {}).end(input)
  const [bytes, stderr, [status]] = await Promise.all([buffer(child.stdout), text(child.stderr), once(child, 'exit')])
  return { status, bytes, stdout: String(bytes), stderr }
}

export async function outputOf(remote, options) {
  const events = await Array.fromAsync(remote.output(options))
  const bytes = Buffer.concat(events.filter(({ data }) => data).map(({ data }) => data))
  return { events, bytes, text: String(bytes), last: events.at(-1) }
}
