const FINAL = 0x80
const MASKED = 0x80
const LENGTH_BYTES: Record<number, number> = { 126: 2, 127: 8 }

/** Follows the frames that a WebSocket server sends. The result says of each piece whether a message ends with it. */
export function messageEnds(): (piece: Buffer) => boolean {
  let header: number[] = []
  let payloadLeft = 0
  let isFinal = false
  return (piece) => {
    for (let at = 0; at < piece.length;) {
      const skipped = Math.min(payloadLeft, piece.length - at)
      payloadLeft -= skipped
      at += skipped
      if (at === piece.length) break
      header.push(piece.readUInt8(at++))
      const [first = 0, second = 0, ...rest] = header
      const lengthBytes = LENGTH_BYTES[second & ~MASKED] ?? 0
      if (header.length < 2 + lengthBytes + (second & MASKED ? 4 : 0)) continue
      payloadLeft = lengthBytes
        ? rest.slice(0, lengthBytes).reduce((length, byte) => length * 256 + byte, 0)
        : second & ~MASKED
      isFinal = (first & FINAL) !== 0
      header = []
    }
    return isFinal && payloadLeft === 0 && header.length === 0
  }
}
