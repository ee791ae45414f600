import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { expect, onTestFinished, test } from 'vitest'
import { Records } from '../../../hostd/machines/records.ts'
import { NO_COUNTERS } from '../../../protocol/counters.ts'

const [first, second] = ['a', 'b'].map((letter) => `sb${letter.repeat(20)}`)
const condition = {
  state: 'running',
  stateReason: null,
  tier: null,
  accelerator: 'tcg',
  generation: 1,
  awakeBecause: [],
  lastWake: null,
  recovery: null,
}

function newFile() {
  const folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-records-'))
  onTestFinished(() => folder.remove())
  return path.join(folder.path, 'state.db')
}

function write(records, id, seq, deleted = false) {
  records.write(
    { id, epoch: 1, seq },
    {
      sandboxId: id,
      deleted,
      status: { epoch: 1, seq, atMs: seq, sinceMs: 0, run: 0, hardware: null, condition, usage: NO_COUNTERS },
    },
  )
}

const seqs = (events) => events.map(({ status }) => status.seq)

test('events outlast a restart, in order, until they are acknowledged', () => {
  const file = newFile()
  const before = new Records(file)
  for (const seq of [1, 2, 3]) write(before, first, seq)
  before.acknowledge(before.events(1, []))
  before.close()
  const after = new Records(file)
  expect(seqs(after.events(10, []))).toEqual([2, 3])
  after.close()
})

test('invariant 9: the outbox keeps only the newest events of a sandbox, and one sandbox blocks no other', () => {
  const records = new Records(newFile())
  for (let seq = 1; seq <= 250; seq++) write(records, first, seq)
  write(records, second, 1)
  expect(seqs(records.events(1000, [second]))).toEqual(Array.from({ length: 100 }, (_, index) => 151 + index))
  expect(records.events(1, [first])).toMatchObject([{ sandboxId: second }])
  write(records, first, 251, true)
  expect(records.events(1000, [second])).toMatchObject([{ deleted: true }])
  records.close()
})

test('state from a newer hostd is refused, not misread', () => {
  const file = newFile()
  const newer = new DatabaseSync(file)
  newer.exec('PRAGMA user_version = 2')
  newer.close()
  expect(() => new Records(file)).toThrow(/format 2/)
})
