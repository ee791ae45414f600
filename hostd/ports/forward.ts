import type http from 'node:http'
import { WebSocketServer } from 'ws'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { carry } from '../../protocol/port-socket.ts'
import type { Ports } from './ports.ts'

const upgrades = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: LIMITS.sessionMessageBytes })

/** Makes the request's socket a WebSocket that carries a TCP connection to the port. */
export async function forwardPort(
  ports: Ports,
  port: number,
  incoming: http.IncomingMessage,
  response: http.ServerResponse,
): Promise<void> {
  if (!incoming.headers.upgrade) throw new ApiError('invalid_request', 'A port is forwarded over a WebSocket.')
  const { tunnel, hold } = await ports.dial(port, null)
  hold[Symbol.dispose]()
  const { socket } = incoming
  response.detachSocket(socket)
  // The library closes the socket, and does not call back, if the handshake is wrong or the Worker has left.
  const onFailed = (): void => void tunnel.destroy()
  if (socket.destroyed) return onFailed()
  socket.once('close', onFailed)
  upgrades.handleUpgrade(incoming, socket, Buffer.of(), (webSocket) => {
    socket.off('close', onFailed)
    carry(webSocket, tunnel)
  })
}
