import { once } from 'node:events'
import net from 'node:net'
import { text as readAll } from 'node:stream/consumers'
import { InvalidArgumentError } from 'commander'
import { errorFromReply, messageOf } from '../protocol/errors.ts'
import { LIMITS } from '../protocol/limits.ts'
import { carry } from '../protocol/port-socket.ts'
import type { Sandbox } from '../sdk/index.ts'
import { stopSignal } from './local/signals.ts'
import { type JsonOption, printable } from './output.ts'

/** A token is needed only to connect. */
const TOKEN = { ttlSeconds: 300, usedForMs: 240_000 }

export interface PortMapping {
  localPort: number
  port: number
}

export function parseMapping(text: string): PortMapping {
  const [, local, remote] = /^(?:(\d{1,5}):)?(\d{1,5})$/.exec(text) ?? []
  const [localPort, port] = [Number(local ?? remote), Number(remote)]
  if (port >= LIMITS.port.min && Math.max(port, localPort) <= LIMITS.port.max) return { localPort, port }
  throw new InvalidArgumentError('Give a port from 1 to 65535, such as 5432, or LOCAL:PORT, such as 15432:5432.')
}

function portUrls(sandbox: Sandbox): (port: number) => Promise<string> {
  let last = { url: '', token: '', untilMs: 0 }
  return async (port) => {
    if (last.untilMs < Date.now()) {
      const ticket = await sandbox.createToken({ access: 'write', ttlSeconds: TOKEN.ttlSeconds })
      last = { ...ticket, untilMs: Date.now() + TOKEN.usedForMs }
    }
    return `${last.url.replace(/^http/i, 'ws')}/v1/sandboxes/${sandbox.id}/ports/${port}?token=${last.token}`
  }
}

async function connect(socket: net.Socket, url: string): Promise<void> {
  const { WebSocket } = await import('ws')
  const messages = new WebSocket(url, { perMessageDeflate: false })
  await new Promise<void>((resolve, reject) => {
    messages.on('error', reject).once('unexpected-response', (_, reply) => {
      const explained = readAll(reply).then((body) => errorFromReply('The API', reply.statusCode ?? 0, body))
      void explained.then(reject, reject).finally(() => messages.terminate())
    })
    // At once, since a server that speaks first has its bytes right behind the handshake.
    messages.once('open', () => resolve(socket.destroyed ? messages.close() : carry(messages, socket)))
  })
}

/** Each connection wakes the sandbox, and its bytes keep it awake. Listening alone does not. */
export async function forwardPorts(
  sandbox: Sandbox,
  mappings: PortMapping[],
  { listen, json }: JsonOption & { listen: string },
): Promise<void> {
  const stopped = stopSignal()
  const urlOf = portUrls(sandbox)
  const listening = mappings.map(async ({ localPort, port }) => {
    const server = net.createServer({ allowHalfOpen: true, pauseOnConnect: true, noDelay: true }, (socket) => {
      // An error closes the socket, which `connect` looks for.
      socket.on('error', () => {})
      urlOf(port)
        .then((url) => connect(socket, url))
        .catch((error: unknown) => {
          console.error(`catnap: port ${port}: ${printable(messageOf(error))}`)
          if (!socket.destroyed) socket.resetAndDestroy()
        })
    })
    await once(server.listen(localPort, listen), 'listening').catch((cause: unknown) => {
      throw new Error(`Port ${localPort} cannot be used here (${messageOf(cause)}). Give another as LOCAL:${port}.`, {
        cause,
      })
    })
    const bound = server.address()
    return { listen, localPort: typeof bound === 'object' && bound ? bound.port : localPort, port }
  })
  const items = await Promise.all(listening)
  const lines = items.map(({ localPort, port }) => `Forwarding ${listen}:${localPort} to port ${port} of ${sandbox.id}`)
  console.log(json ? JSON.stringify({ items }) : lines.join('\n'))
  await stopped
}
