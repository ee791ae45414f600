import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { NO_COUNTERS } from '../../protocol/counters.ts'
import { describeUsd } from '../../protocol/money.ts'
import { savingsOf, UsageQuery } from '../../protocol/usage.ts'
import { Books } from '../../worker/billing/books.ts'
import { Caps } from '../../worker/billing/caps.ts'
import { DAY_MS } from '../../worker/billing/figures.ts'
import { Report } from '../../worker/billing/reports.ts'
import { Tariffs, withPatch } from '../../worker/billing/tariffs.ts'
import { Feed } from '../../worker/events/feed.ts'
import { newSql } from './sql.ts'

const [HOUR_MS, GIB] = [3_600_000, 2 ** 30]
const MONTH_MS = 730 * HOUR_MS
const START_MS = Date.parse('2027-01-30T22:00:00Z')

/** A ledger with a clock of its own, and sandboxes of 2 vCPUs and 4 GiB that report as a host would. */
function newLedger() {
  const sql = newSql()
  const [books, events, sandboxes] = [new Books(sql), new Feed(sql, 'event'), new Map()]
  const stored = new Map()
  const caps = new Caps(
    { sql, kv: { get: (key) => stored.get(key), put: (key, value) => stored.set(key, value) } },
    events,
  )
  let [nowMs, changes] = [START_MS, []]
  const moment = () => ({ nowMs, tariffs: new Tariffs(changes) })
  const report = (query = {}) => new Report(sql, moment(), UsageQuery.parse(query))
  return {
    books,
    caps,
    moment,
    events: () => events.read({ limit: 100 }, nowMs).items,
    setPrices: (patch) => (changes = withPatch(changes, patch, nowMs)),
    total: (query) => report(query).total(),
    rows(query = {}) {
      const rows = []
      let cursor
      do {
        const paged = report(query)
        const page = paged.page(UsageQuery.parse({ ...query, cursor }))
        expect(paged.total(), 'the total beside a page').toEqual(report(query).total())
        rows.push(...page.items)
        cursor = page.nextCursor
      } while (cursor)
      return rows
    },
    /** Those that are running use half a core and 1 GiB. */
    pass(ms) {
      nowMs += ms
      for (const { state, counters, isDeleted } of sandboxes.values()) {
        const awake = {
          runningMs: ms,
          minimumMs: ms,
          activeCpuMs: ms >> 1,
          memoryMiBMs: 4096 * ms,
          usedMemoryMiBMs: 1024 * ms,
        }
        for (const [name, more] of Object.entries(state === 'running' ? awake : { standbyMs: ms }))
          counters[name] += isDeleted ? 0 : more
      }
    },
    post(name, change = {}) {
      const id = `sb${name.padEnd(20, '0')}`
      const fresh = {
        state: 'running',
        counters: { ...NO_COUNTERS },
        createdAtMs: nowMs,
        labels: {},
        runId: null,
        layers: [],
        ownBytes: 0,
      }
      const known = sandboxes.get(id) ?? fresh
      const { state, counters, runId, ownBytes, ...rest } = known.isDeleted ? known : Object.assign(known, change)
      sandboxes.set(id, known)
      const activity = { state, runId, hostId: 'host', vcpus: 2, memoryMiB: 4096, counters: { ...counters } }
      const storedBytes = rest.layers.reduce((sum, { bytes }) => sum + bytes, ownBytes)
      const posting = books.post(
        { id, kind: 'sandbox', name, isDeleted: false, ...rest, storedBytes, activity },
        moment(),
      )
      caps.note(posting)
      return posting.after
    },
  }
}

describe('prices', () => {
  test('an hour awake and a month asleep cost what the price list says', () => {
    const ledger = newLedger()
    ledger.post('a')
    ledger.pass(HOUR_MS)
    ledger.post('a', { state: 'standby', ownBytes: GIB })
    ledger.pass(MONTH_MS)
    expect(ledger.total().costMicroUsd).toEqual({ cpu: 20_000, memory: 50_000, storage: 50_000, total: 120_000 })
    expect(savingsOf(ledger.total())).toMatchObject({ idleRatio: 730 / 731, alwaysOnMicroUsd: 731 * 130_000 + 50_000 })
  })

  test('CPU and memory are each billed as used or as allocated, and a change leaves the past as it was', () => {
    const ledger = newLedger()
    ledger.post('a', { ownBytes: GIB })
    ledger.pass(HOUR_MS)
    ledger.post('a')
    ledger.setPrices({ cpuBasis: 'allocated', memoryBasis: 'used' })
    ledger.pass(HOUR_MS)
    ledger.post('a', { state: 'standby' })
    ledger.pass(MONTH_MS - 2 * HOUR_MS)
    ledger.setPrices({ storageGiBMonthUsd: 1, vcpuHourUsd: 9 })
    ledger.pass(MONTH_MS)
    expect(ledger.total().costMicroUsd).toMatchObject({
      cpu: 20_000 + 80_000,
      memory: 50_000 + 12_500,
      storage: 1_050_000,
    })
    expect(ledger.setPrices({ vcpuHourUsd: null }).at(-1)).toMatchObject({ vcpuHourUsd: 0.04, storageGiBMonthUsd: 1 })
  })

  test('a paused sandbox saves nothing against always-on', () => {
    const ledger = newLedger()
    ledger.post('a', { state: 'paused' })
    ledger.pass(3 * DAY_MS)
    expect(ledger.total()).toMatchObject({ standbyMs: 3 * DAY_MS, comparedMicroUsd: { alwaysOn: 0 } })
  })

  test('invariant 8: a cost does not depend on how often it is read, and has no minimum', async () => {
    await fc.assert(
      fc.property(fc.array(fc.integer({ min: 1, max: 5000 }).map((ms) => 2 * ms)), fc.nat(GIB), (steps, ownBytes) => {
        const [often, once] = [newLedger(), newLedger()]
        for (const ledger of [often, once]) ledger.post('a', { ownBytes })
        for (const ms of steps)
          for (const step of [() => often.pass(ms), () => often.post('a'), () => often.post('a')]) step()
        const ms = steps.reduce((sum, each) => sum + each, 0)
        once.pass(ms)
        once.post('a')
        expect(often.total()).toEqual(once.total())
        expect(once.total().costMicroUsd.memory).toBe(Math.floor((ms * 50_000) / HOUR_MS))
      }),
    )
  })

  test.each([
    [0, '$0.00'],
    [1, '$0.000001'],
    [40_000, '$0.04'],
    [12_500, '$0.0125'],
    [1_234_567, '$1.23'],
    [-500, '-$0.0005'],
  ])('%i millionths are %s', (microUsd, text) => expect(describeUsd(microUsd)).toBe(text))
})

const layer = fc.constantFrom(1, 2, 3, 4).map((number) => ({ sha256: String(number), bytes: number * GIB }))
const change = fc.record(
  {
    state: fc.constantFrom('running', 'standby', 'paused'),
    labels: fc.dictionary(fc.constantFrom('team', 'a.b'), fc.constantFrom('', 'x', '=1+1', '😀', '\uffee', '-')),
    runId: fc.constantFrom(null, 'rn1', 'rn2', 'rn3'),
    layers: fc.uniqueArray(layer, { selector: ({ sha256 }) => sha256 }),
    ownBytes: fc.nat(GIB),
    isDeleted: fc.constantFrom(false, false, true),
  },
  { requiredKeys: [] },
)
const history = fc.array(
  fc.tuple(fc.constantFrom('a', 'b', 'c', 'd', 'e', 'f'), change, fc.constantFrom(0, 7, HOUR_MS, DAY_MS, 9 * DAY_MS)),
  { maxLength: 25, size: 'max' },
)

function replay(steps) {
  const ledger = newLedger()
  for (const [name, changed, ms] of steps) {
    ledger.post(name, changed)
    ledger.pass(ms)
  }
  return ledger
}

function sumOf(rows) {
  const figures = rows.map(({ runningMs, standbyMs, costMicroUsd, comparedMicroUsd }) => [
    runningMs,
    standbyMs,
    costMicroUsd.total,
    comparedMicroUsd.alwaysOn,
  ])
  return figures.reduce((sum, each) => sum.map((value, index) => value + each[index]), [0, 0, 0, 0])
}

describe('reports', () => {
  test('the rows of every grouping add up to the total, over any days and in pages of any size', async () => {
    const scope = fc.constantFrom(
      {},
      { from: '2027-02-03' },
      { to: '2027-02-10' },
      { from: '2027-02-01', to: '2027-02-01' },
      { label: ['team:x'] },
    )
    await fc.assert(
      fc.property(history, scope, fc.constantFrom(1, 2, 100), (steps, query, limit) => {
        const ledger = replay(steps)
        for (const groupBy of ['sandbox', 'day', 'run', 'label:team', 'label:a.b']) {
          const rows = ledger.rows({ ...query, groupBy, limit: groupBy === 'day' ? 10 * limit : limit })
          expect(sumOf(rows), groupBy).toEqual(sumOf([ledger.total(query)]))
          expect(new Set(rows.map(({ key }) => key)).size).toBe(rows.length)
        }
      }),
      { numRuns: 60 },
    )
  })

  test('invariant 8: a layer is billed once for as long as anyone holds it', async () => {
    await fc.assert(
      fc.property(history, (steps) => {
        const held = new Map()
        for (const [name, changed] of steps)
          if (!held.get(name)?.isDeleted) held.set(name, { ...held.get(name), ...changed })
        const live = [...held.values()].filter(({ isDeleted }) => !isDeleted)
        const layers = new Map(live.flatMap((each) => each.layers ?? []).map(({ sha256, bytes }) => [sha256, bytes]))
        const bytes = [...layers.values(), ...live.map(({ ownBytes = 0 }) => ownBytes)]
        expect(replay(steps).total().storedBytes).toBe(bytes.reduce((sum, each) => sum + each, 0))
      }),
    )
  })

  test('a sleep is shown on the days that it took, before and after its end, and a run pays for its own time', () => {
    const ledger = newLedger()
    ledger.post('a', { runId: 'rn1', labels: { team: '😀' } })
    ledger.pass(HOUR_MS)
    ledger.post('a', { state: 'standby', runId: null })
    ledger.pass(HOUR_MS + 2 * DAY_MS + 5)
    const byDay = () =>
      ledger.rows({ groupBy: 'day' }).map(({ key, runningMs, standbyMs }) => [key, runningMs, standbyMs])
    const days = [
      ['2027-01-30', HOUR_MS, HOUR_MS],
      ['2027-01-31', 0, DAY_MS],
      ['2027-02-01', 0, DAY_MS],
      ['2027-02-02', 0, 5],
    ]
    expect(byDay()).toEqual(days)
    ledger.post('a', { state: 'running' })
    expect(byDay()).toEqual(days)
    expect(ledger.rows({ groupBy: 'run' })).toMatchObject([
      { key: null, runningMs: 0 },
      { key: 'rn1', runningMs: HOUR_MS, standbyMs: 0 },
    ])
    expect(ledger.rows({ groupBy: 'label:team' })).toMatchObject([{ key: '😀' }])
  })

  test('invariant 8: only its own host adds to a deleted sandbox, and once', () => {
    const ledger = newLedger()
    const { id } = ledger.post('a', { isDeleted: true })
    for (const [host, activeCpuMs] of [
      ['host', 90],
      ['host', 90],
      ['another', 9000],
    ])
      ledger.books.postLate(id, host, { ...NO_COUNTERS, activeCpuMs }, ledger.moment())
    expect(ledger.total()).toMatchObject({ activeCpuMs: 90, costMicroUsd: { cpu: 1 } })
  })
})

test('a cap holds for the calendar month, the lower of two counts, and reaching it is told once', () => {
  const ledger = newLedger()
  const { caps, moment } = ledger
  const { id } = ledger.post('a')
  caps.set('monthlySpendCapUsd', 5)
  caps.set('operatorCapUsd', 0.000_1)
  for (const excess of [
    null,
    expect.objectContaining({ capMicroUsd: 100 }),
    expect.objectContaining({ of: 'project' }),
  ]) {
    ledger.pass(4000)
    ledger.post('a')
    expect(caps.projectExcess(moment())).toEqual(excess)
  }
  ledger.post('a', { state: 'paused' })
  expect(ledger.events()).toMatchObject([{ type: 'project.capped' }])
  expect([caps.sandboxExcess(id, 0.000_2, moment())?.of, caps.sandboxExcess(id, 0.001, moment())]).toEqual([
    'sandbox',
    null,
  ])
  ledger.pass(2 * DAY_MS)
  expect(caps.spend(moment())).toMatchObject({ month: '2027-02', spentMicroUsd: 0, isCapped: false })
  expect(caps.sandboxExcess(id, 0.000_2, moment())).toBeNull()
})
