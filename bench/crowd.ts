// A host with thousands of sleeping sandboxes, beside one with a twentieth of them.
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { findByArgument, processCpuMs } from '../hostd/vmm/proc.ts'
import { Slots } from '../protocol/slots.ts'
import type { Sandbox } from '../sdk/index.ts'
import { type Bench, onPlatform, rest, runTrue, SIZE, type Stage, statusMiB } from './bench.ts'

const FEW_PER_MANY = 1 / 20
const FROZEN_BUDGET_MIB = 1024
const IDLE_MS = { most: 60_000, perSleeper: 100 }
const PAGE_SIZE = 100

function nameOf(measure: string, count: number): string {
  return `${measure}, among ${count} asleep`
}

/** Each has run a command. The frozen budget sends the older ones to disk. */
async function fill({ catnap }: Stage, count: number): Promise<Sandbox[]> {
  const slots = new Slots(2)
  const make = async (): Promise<Sandbox> => {
    const sandbox = await catnap.sandboxes.create(SIZE)
    await runTrue(sandbox)
    await sandbox.standby()
    return sandbox
  }
  return Promise.all(Array.from({ length: count }, () => slots.use(make)))
}

async function weighHost({ report, sleepers }: Bench, { hostFolder }: Stage): Promise<void> {
  const pid = Number(fs.readFileSync(path.join(hostFolder, 'pid'), 'utf8'))
  const idleMs = Math.min(IDLE_MS.most, IDLE_MS.perSleeper * sleepers)
  await sleep(Math.max(3000, idleMs / 4))
  const beforeMs = processCpuMs(pid)
  await sleep(idleMs)
  report.target(nameOf("hostd's percentage of a core", sleepers), (100 * (processCpuMs(pid) - beforeMs)) / idleMs, 1)
  report.target(nameOf("hostd's resident MiB", sleepers), statusMiB(pid, 'VmRSS'), 300)
  const jails = new Set(fs.readdirSync(path.join(hostFolder, 'jails')))
  const totalMiB = findByArgument((argument) => jails.has(argument)).reduce(
    (sum, found) => sum + statusMiB(found.pid, 'RssAnon'),
    0,
  )
  report.figures[nameOf('VMMs', sleepers)] = jails.size
  report.target(nameOf("all VMMs' private MiB, against the frozen budget", sleepers), totalMiB, FROZEN_BUDGET_MIB)
}

/** No sandbox is woken twice, so none is in a cache that the others are not in. */
async function timeCalls({ report }: Bench, { catnap }: Stage, crowd: Sandbox[], position: number): Promise<void> {
  const sandbox = crowd[Math.floor(position * crowd.length)]
  if (!sandbox) return
  await sandbox.standby({ tier: 'disk' })
  await rest('restore')
  await report.samples.time(nameOf('disk wake with exec', crowd.length), () => runTrue(sandbox))
  await sandbox.standby({ tier: 'disk' })
  await rest('restore')
  await report.samples.time(nameOf(`list of ${PAGE_SIZE}`, crowd.length), () => catnap.sandboxes.list().next())
}

export function measureCrowd(bench: Bench): Promise<void> {
  const { sleepers, rounds, report } = bench
  const [options, few] = [{ frozenBudgetMiB: FROZEN_BUDGET_MIB }, Math.ceil(sleepers * FEW_PER_MANY)]
  return onPlatform(bench, options, async (large) => {
    const many = await fill(large, sleepers)
    await weighHost(bench, large)
    await onPlatform(bench, options, async (small) => {
      const some = await fill(small, few)
      const count = Math.min(rounds, few)
      for (let round = 0; round < count; round++) {
        await timeCalls(bench, small, some, round / count)
        await timeCalls(bench, large, many, round / count)
      }
    })
    for (const measure of ['disk wake with exec', `list of ${PAGE_SIZE}`])
      report.ratio(nameOf(measure, sleepers), nameOf(measure, few), 1.2)
  })
}

export function measureBurst(bench: Bench): Promise<void> {
  const { burst, report } = bench
  return onPlatform(bench, { memoryMiB: burst * SIZE.memoryMiB * 2 }, async (stage) => {
    const crowd = await fill(stage, burst)
    const sendToDisk = async (): Promise<void> => {
      await Promise.all(crowd.map((sandbox) => sandbox.standby({ tier: 'disk' })))
      await rest('restore')
    }
    const [inRow, all, each] = [`${burst} disk wakes in a row`, `${burst} disk wakes at once`, '  each of those']
    await sendToDisk()
    await report.samples.time(inRow, async () => {
      for (const sandbox of crowd) await runTrue(sandbox)
    })
    await sendToDisk()
    await report.samples.time(all, () =>
      Promise.all(crowd.map((sandbox) => report.samples.time(each, () => runTrue(sandbox)))),
    )
    report.ratio(all, inRow, 1)
    report.target(`half of the ${all} / ${inRow}`, report.median(each) / report.median(inRow), 0.6)
  })
}
