// A TCP connection over a WebSocket: binary messages are its bytes, and an empty one ends its direction.

/** Under the time after which Cloudflare closes a silent WebSocket. A ping reaches no guest. */
const PING_MS = 30_000
const CLOSE = { whole: 1000, broken: 1011 }

/** The part of the `ws` package's socket that is used. */
interface MessageSocket {
  send(data: Uint8Array, done: (error?: Error) => void): void
  on(event: 'message', listener: (data: Uint8Array) => void): unknown
  on(event: 'close' | 'error', listener: () => void): unknown
  pause(): void
  resume(): void
  ping(): void
  close(code: number): void
}

/** The part of a Node socket that is used. */
interface ByteSocket {
  readonly readableEnded: boolean
  readonly writableEnded: boolean
  readonly destroyed: boolean
  write(data: Uint8Array): boolean
  end(done?: () => void): unknown
  destroy(): unknown
  resetAndDestroy?(): unknown
  on(event: 'data', listener: (data: Uint8Array) => void): unknown
  on(event: 'end' | 'drain' | 'close' | 'error', listener: () => void): unknown
  pause(): unknown
  resume(): unknown
}

/** Both ends of a forwarded port run this. Each direction goes at its reader's pace. */
export function carry(messages: MessageSocket, bytes: ByteSocket): void {
  const pinging = setInterval(() => messages.ping(), PING_MS)
  bytes.on('data', (data) => {
    bytes.pause()
    messages.send(data, () => bytes.resume())
  })
  bytes.on('end', () => messages.send(new Uint8Array(), () => {}))
  bytes.on('drain', () => messages.resume())
  bytes.on('close', () => {
    messages.resume()
    messages.close(bytes.readableEnded ? CLOSE.whole : CLOSE.broken)
  })
  messages.on('message', (data) => {
    if (bytes.writableEnded) return
    if (data.length === 0) bytes.end()
    else if (!bytes.write(data)) messages.pause()
  })
  messages.on('close', () => {
    clearInterval(pinging)
    if (bytes.writableEnded) bytes.end(() => bytes.destroy())
    // A reset, so that half of a transfer is not taken for all of it.
    else if (!bytes.destroyed) (bytes.resetAndDestroy ?? bytes.destroy).call(bytes)
  })
  // On either side, an error is followed by a close.
  messages.on('error', () => {})
  bytes.on('error', () => {})
  bytes.resume()
}
