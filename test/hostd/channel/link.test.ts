import { Duplex } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { encodeFrame, FLAG, FrameDecoder, KIND, PADDING, uint32, WINDOW_BYTES } from '../../../hostd/channel/frames.ts'
import { readBody } from '../../../hostd/channel/guest-call.ts'
import { Link } from '../../../hostd/channel/link.ts'

/** The other end of a link. It echoes each stream, and its wire delivers only as much as it is told to. */
class Echo {
  violations = []
  link = new Link((violation) => this.violations.push(violation.message))
  received = 0
  kept = []

  constructor() {
    this.reconnect()
  }

  /** What is on the wire is lost, as in a restore. */
  reconnect() {
    this.toGuest = this.toHost = Buffer.of()
    this.decoder = null
    this.socket = new Duplex({
      read() {},
      write: (chunk, _, done) => {
        this.toGuest = Buffer.concat([this.toGuest, chunk])
        done()
      },
    })
    this.link.disconnect()
    this.link.connect(this.socket)
    this.link.release()
  }

  transmit(frame) {
    this.toHost = Buffer.concat([this.toHost, encodeFrame({ flags: 0, ...frame, ack: frame.ack ?? this.received })])
  }

  send(frame) {
    this.kept.push({ ...frame, number: this.kept.length })
    this.transmit(this.kept.at(-1))
  }

  async deliver(toGuestBytes = Infinity, toHostBytes = Infinity) {
    await nextTurn()
    if (!this.decoder) {
      const greeting = this.toGuest.subarray(PADDING.length, PADDING.length + 37)
      this.decoder = new FrameDecoder(greeting.subarray(8, 24))
      this.toHost = greeting
      for (const frame of this.kept) this.transmit(frame)
      this.toGuest = this.toGuest.subarray(PADDING.length)
    }
    for (const { kind, flags, stream, number, payload } of this.decoder.push(this.toGuest.subarray(0, toGuestBytes))) {
      if (kind === KIND.ack || number !== this.received) continue
      this.received++
      if (kind === KIND.data && !this.isSilent)
        this.send({ kind, flags: flags & FLAG.end, stream, payload: Buffer.from(payload) })
    }
    this.toGuest = this.toGuest.subarray(Math.min(toGuestBytes, this.toGuest.length))
    if (this.toHost.length > 0 && toHostBytes > 0) this.socket.push(this.toHost.subarray(0, toHostBytes))
    this.toHost = this.toHost.subarray(Math.min(toHostBytes, this.toHost.length))
    await nextTurn()
  }
}

test('streams lose and double no byte, wherever the wire is cut', async () => {
  const step = fc.oneof(
    fc.record({ write: fc.uint8Array({ minLength: 1, maxLength: 200 }), to: fc.nat(2) }),
    fc.record({ deliver: fc.tuple(fc.nat(400), fc.nat(400)) }),
    fc.constant({ cut: true }),
  )
  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), async (steps) => {
      const echo = new Echo()
      const streams = [0, 1, 2].map(() => echo.link.open())
      for (const { write, to, deliver } of steps) {
        if (write) await streams[to].write(write)
        else if (deliver) await echo.deliver(...deliver)
        else await nextTurn().then(() => echo.reconnect())
      }
      for (const stream of streams) await stream.write(Buffer.of(), { last: true })
      await echo.deliver()
      for (const [index, stream] of streams.entries()) {
        const written = Buffer.concat(steps.filter(({ to }) => to === index).map(({ write }) => write))
        expect(await readBody(stream, 1 << 20)).toEqual(written)
      }
      expect(echo.violations).toEqual([])
    }),
  )
})

test('a held link writes nothing until it is released', async () => {
  const echo = new Echo()
  await echo.deliver()
  echo.link.hold()
  await echo.link.open().write(Buffer.from('later'))
  await nextTurn()
  expect(echo.toGuest).toHaveLength(0)
  echo.link.release()
  await nextTurn()
  expect(echo.toGuest.includes('later')).toBe(true)
})

async function silentEcho() {
  const echo = Object.assign(new Echo(), { isSilent: true })
  const stream = echo.link.open()
  await stream.write(Buffer.of(1))
  await echo.deliver()
  return { echo, stream }
}

test('invariant 9: a writer waits at the end of its window, and goes on with credit', async () => {
  const { echo, stream } = await silentEcho()
  let isDone = false
  const writing = stream.write(Buffer.alloc(WINDOW_BYTES)).then(() => (isDone = true))
  await echo.deliver()
  expect(isDone).toBe(false)
  echo.send({ kind: KIND.credit, stream: 1, payload: uint32(1) })
  await echo.deliver()
  expect(await writing).toBe(true)
})

test.each([
  [
    /overran its window/,
    (echo) => Array.from({ length: 9 }, () => echo.send({ kind: KIND.data, stream: 1, payload: Buffer.alloc(32_000) })),
  ],
  [/credit does not fit/, (echo) => echo.send({ kind: KIND.credit, stream: 1, payload: uint32(2) })],
  [/out of order/, (echo) => echo.transmit({ kind: KIND.data, stream: 1, number: 5, payload: Buffer.of(1) })],
  [/never sent/, (echo) => echo.transmit({ kind: KIND.ack, stream: 0, number: 0, ack: 99, payload: Buffer.of() })],
  [/not free/, (echo) => echo.send({ kind: KIND.data, flags: FLAG.open, stream: 1, payload: Buffer.of(1) })],
  [/does not take/, (echo) => echo.send({ kind: KIND.control, stream: 1, payload: Buffer.of(1) })],
])('a guest that breaks the protocol fails its streams: %s', async (reason, misbehave) => {
  const { echo, stream } = await silentEcho()
  misbehave(echo)
  await echo.deliver()
  expect(echo.violations).toEqual([expect.stringMatching(reason)])
  await expect(stream.read()).rejects.toThrow(reason)
})

test('a flood of small frames makes hostd stop reading for a while', async () => {
  const { echo } = await silentEcho()
  for (let count = 0; count < 4000; count++) echo.send({ kind: KIND.data, stream: 99, payload: Buffer.of(1) })
  await echo.deliver()
  expect(echo.socket.isPaused()).toBe(true)
  await expect.poll(() => echo.socket.isPaused()).toBe(false)
})
