import { expect, test } from 'vitest'
import { outputOf } from './clients.ts'
import { traceOf } from './internet.ts'
import { stateOf, usePlatform } from './platform.ts'

const platform = usePlatform()

test('the trace has changes of state, commands and file calls in order, and reading it wakes nothing', async () => {
  const own = await platform.sandbox({ env: { HIDDEN: 'not in the trace' } })
  await own.exec('exit 3')
  await own.files.write('a', 'content')
  await own.files.read('missing').catch(() => {})
  await own.standby()
  const events = await traceOf(own)
  expect(events).toMatchObject([
    { seq: 1, type: 'state', state: 'running' },
    { seq: 2, type: 'exec', cmd: 'exit 3', exitCode: 3 },
    { seq: 3, type: 'file', op: 'write', path: 'a' },
    { seq: 4, type: 'file', op: 'read', error: 'file_not_found' },
    { seq: 5, type: 'state', state: 'standby', tier: 'frozen', reason: 'requested' },
  ])
  const { body } = await platform.api('GET', `/v1/sandboxes/${own.id}/trace?after=2&limit=2`)
  expect([body, await stateOf(own)()]).toEqual([{ items: events.slice(2, 4), nextCursor: '4' }, 'frozen'])
  expect(JSON.stringify(events)).not.toMatch(/not in the trace|content/)
})

test('the trace has the end of a process once, however it was seen', async () => {
  const own = await platform.sandbox()
  const [read, awaited] = [await own.processes.start('exit 7'), await own.processes.start('exit 8')]
  await outputOf(read)
  for (const each of [awaited, read, awaited]) await each.wait()
  expect((await traceOf(own)).filter(({ type }) => type === 'process.ended')).toMatchObject([
    { processId: read.id, exitCode: 7, reason: 'exited', durationMs: expect.any(Number) },
    { processId: awaited.id, exitCode: 8 },
  ])
})
