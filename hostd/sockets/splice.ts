import net from 'node:net'
import type { Duplex, Transform } from 'node:stream'
import { TLSSocket } from 'node:tls'

/** With a reset where there is one to send, so that the peer does not take a cut for the end. */
export function cut(socket: Duplex): void {
  const isPlainTcp = socket instanceof net.Socket && !(socket instanceof TLSSocket)
  if (isPlainTcp && !socket.destroyed && !socket.connecting && !socket.writableEnded) socket.resetAndDestroy()
  else socket.destroy()
}

/** Cuts a socket once it has passed on what it holds. A tunnel wakes its guest to tell it. */
export function breakOff(socket: Duplex): void {
  if (socket.writableEnded) socket.end(() => socket.destroy())
  else if (!socket.destroyed) socket.write(Buffer.of(), () => cut(socket))
}

function pass(from: Duplex, to: Duplex, through?: Transform): void {
  const source = through ? from.pipe(through) : from
  source.pipe(to)
  const onClose = (): void => {
    if (from.readableEnded && from.writableFinished) return
    source.unpipe(to)
    through?.destroy()
    breakOff(to)
  }
  // An error closes the socket, which is dealt with here.
  from.on('error', () => {})
  if (from.destroyed) onClose()
  else from.once('close', onClose)
}

/** Joins two sockets until both are closed. `inward` changes what `far` sends. */
export function splice(near: Duplex, far: Duplex, inward?: Transform): void {
  pass(near, far)
  pass(far, near, inward)
}
