/** The part of a WebSocket that is used, which browsers, Node and the `ws` package share. */
export interface Socket {
  send(data: string): void
  close(code?: number): void
  addEventListener(type: 'message', listener: (event: { data: unknown }) => void): void
  addEventListener(type: 'close', listener: (event: { code: number; reason: string }) => void): void
  addEventListener(type: 'error', listener: () => void): void
}

export type SocketClass = new (url: string) => Socket
