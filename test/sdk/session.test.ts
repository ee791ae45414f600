import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { newId } from '../../protocol/ids.ts'
import { INTERRUPTED } from '../../protocol/output.ts'
import { ClientMessage } from '../../protocol/session.ts'
import { CLOSE, KEEP_ALIVE } from '../../protocol/session-codes.ts'
import { Session } from '../../sdk/index.ts'
import { NO_SERVER, refusal, withoutPauses } from './fake-server.ts'

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

const PROCESS_ID = newId('process')
const EXIT = { exitCode: 0, signal: null, reason: 'exited' }
const OUTPUT_PIECE_BYTES = 5

/** A sandbox with one terminal, which runs `cat`. Its connections drop after as many messages as `lives` says. */
class Server {
  received = []
  typed = Buffer.of()
  hasEnded = false
  lastWake = null

  constructor(lives = []) {
    this.lives = [...lives]
  }

  connect(options) {
    const accept = () => this.accept()
    const WebSocket = new Proxy(EventTarget, { construct: accept })
    const fetch = async () => refusal(503, 'unavailable')
    return withoutPauses(
      Session.connect({ url: NO_SERVER, sandboxId: 'sb1', token: 't', WebSocket, fetch, ...options }),
    )
  }

  accept() {
    const socket = Object.assign(new EventTarget(), { life: Infinity, close: () => (socket.life = -1) })
    socket.send = (data) => this.carry(socket, () => this.take(data))
    this.socket = socket
    this.reader = null
    this.send({ type: 'hello', clientId: 'c1', access: 'write', lastWake: this.lastWake })
    this.send({ type: 'presence', clients: [] })
    setTimeout(() => (socket.life = this.lives.shift() ?? Infinity))
    return socket
  }

  carry(socket, deliver) {
    setTimeout(() => {
      if (socket.life === 0) this.drop()
      else if (socket.life-- > 0) deliver()
    })
  }

  drop(code = 1006) {
    this.socket.dispatchEvent(Object.assign(new Event('close'), { code, reason: 'gone' }))
  }

  send(message) {
    const { socket } = this
    const data = typeof message === 'string' ? message : JSON.stringify(message)
    this.carry(socket, () => socket.dispatchEvent(new MessageEvent('message', { data })))
  }

  take(data) {
    if (data === KEEP_ALIVE.request) return this.send(KEEP_ALIVE.response)
    const message = ClientMessage.parse(JSON.parse(data))
    const { type, id, offset = 0 } = message
    this.received.push(message)
    if (type === 'attach') {
      this.reader = { id, offset }
      this.send({ type: 'attached', id, offset, generation: 1, outputBytes: this.typed.length })
    } else if (type === 'input') {
      // It trusts the offset, so a wrong one leaves a hole or overwrites.
      this.typed = Buffer.concat([Buffer.concat([this.typed], offset), Buffer.from(message.data, 'base64')])
      this.hasEnded ||= message.eof
      this.send({ type: 'done', id })
    }
    this.echo()
  }

  echo() {
    const { reader, typed } = this
    if (!reader) return
    while (reader.offset < typed.length) {
      const piece = typed.subarray(reader.offset, reader.offset + OUTPUT_PIECE_BYTES + (typed.length >> 3))
      this.send({ type: 'stdout', ...reader, data: piece.toString('base64') })
      reader.offset += piece.length
    }
    if (this.hasEnded) this.send({ type: 'exit', id: reader.id, ...EXIT })
  }

  ofType(wanted) {
    return this.received.filter(({ type }) => type === wanted)
  }
}

const attach = (session, options) => withoutPauses(session.attach(PROCESS_ID, options))
const letTimePass = () => vi.advanceTimersByTimeAsync(6000)

test('input and output arrive once and in order, whenever connections drop', async () => {
  const writes = fc.array(fc.record({ data: fc.uint8Array(), pauseMs: fc.constantFrom(null, 0, 1, 300) }))
  await fc.assert(
    fc.asyncProperty(writes, fc.array(fc.nat(8), { maxLength: 6 }), async (typing, lives) => {
      const [server, output, starts] = [new Server(lives), [], []]
      using session = await server.connect()
      const terminal = await attach(session, {
        onStart: (start) => starts.push(start),
        onOutput: (event) => void output.push(event),
      })
      for (const { data, pauseMs } of typing) {
        void terminal.write(data)
        if (pauseMs !== null) await vi.advanceTimersByTimeAsync(pauseMs)
      }
      await withoutPauses(terminal.write('', { eof: true }))
      expect(await withoutPauses(terminal.ended)).toEqual(EXIT)
      const whole = Buffer.concat(typing.map(({ data }) => data))
      expect(whole.equals(server.typed)).toBe(true)
      expect(output.pop()).toMatchObject({ type: 'exit' })
      expect(whole.equals(Buffer.concat(output.map(({ data }) => data)))).toBe(true)
      expect(new Set(server.ofType('input').map(({ writer }) => writer)).size).toBe(1)
      expect(starts).toHaveLength(1)
    }),
    { numRuns: 60, examples: [[[{ data: Buffer.alloc(600_000, 'paste'), pauseMs: null }], [3, 14]]] },
  )
})

test('a signal that may have been sent is not sent again, and one that was not is sent later', async () => {
  const server = new Server()
  using session = await server.connect()
  const terminal = await attach(session)
  const unsure = terminal.signal('SIGINT').catch((error) => error.code)
  await letTimePass()
  server.drop()
  const later = terminal.signal('SIGHUP')
  expect(await withoutPauses(unsure)).toBe('connection_failed')
  await letTimePass()
  expect(server.ofType('signal')).toHaveLength(2)
  server.send({ type: 'done', id: server.ofType('signal')[1].id })
  await expect(withoutPauses(later)).resolves.toBeUndefined()
})

test('connecting again wakes a sandbox only if it has been awake since its last output', async () => {
  const server = new Server()
  using session = await server.connect()
  await attach(session)
  for (const lastWake of [null, { at: '2026-01-01T00:00:00Z' }]) {
    server.send({ type: 'asleep', id: server.reader.id })
    await letTimePass()
    server.lastWake = lastWake
    server.drop()
    await letTimePass()
  }
  expect(server.ofType('attach').map(({ wake }) => wake)).toEqual([true, false, true])
})

test('a mark is returned only once the output before it has been handled', async () => {
  const [server, handling] = [new Server(), Promise.withResolvers()]
  using session = await server.connect()
  const terminal = await attach(session, { onOutput: () => handling.promise })
  await withoutPauses(terminal.write('a'))
  server.send({ type: 'mark', mark: 'm1' })
  await letTimePass()
  expect(server.ofType('ack')).toEqual([])
  handling.resolve()
  await letTimePass()
  expect(server.ofType('ack')).toEqual([{ type: 'ack', mark: 'm1' }])
})

test('a quiet connection is kept, and a dead one is replaced', async () => {
  const [server, changes] = [new Server(), []]
  using _session = await server.connect({ onConnection: (isConnected) => changes.push(isConnected) })
  await vi.advanceTimersByTimeAsync(120_000)
  expect(changes).toEqual([true])
  server.socket.life = -1
  await vi.advanceTimersByTimeAsync(120_000)
  expect(changes).toEqual([true, false, true])
})

test.each([
  ['a detach', null, ({ terminal }) => terminal.detach()],
  ["the session's close", null, ({ session }) => session.close()],
  ['a lost generation', INTERRUPTED, ({ server }) => server.send({ type: 'error', id: 1, code: 'old_generation' })],
  ["the sandbox's deletion", 'not_found', ({ server }) => server.drop(CLOSE.sandboxDeleted)],
])('%s ends a terminal for good', async (_, outcome, end) => {
  const server = new Server()
  using session = await server.connect()
  const terminal = await attach(session)
  end({ server, session, terminal })
  expect(await withoutPauses(terminal.ended).catch((error) => error.code)).toEqual(outcome)
  server.drop()
  await letTimePass()
  expect(server.ofType('attach')).toHaveLength(1)
})
