// Placement and D1 at the size of a fleet. The hosts are simulated: they join and renew their leases, and run nothing.
import fs from 'node:fs'
import path from 'node:path'
import { z } from 'zod'
import { startRuntime } from '../../cli/local/runtime.ts'
import { loadOrJoin } from '../../hostd/control/join.ts'
import { WorkerClient } from '../../hostd/control/worker-client.ts'
import { Lease, type Renewal } from '../../protocol/host-api.ts'
import { randomText } from '../../protocol/ids.ts'
import { Catnap } from '../../sdk/index.ts'
import { bundle } from '../../setup/bundles.ts'
import type { Bench } from '../bench.ts'
import { HARDWARE, type Load } from './load.ts'

const BATCH = 1000
const READS = 20
/** Filling takes minutes, and no lease may lapse meanwhile. */
const LEASE_SECONDS = 86_400

const CAPACITY = { memoryMiB: 230_000, reservedMemoryMiB: 0, vcpus: null, reservedVcpus: 0, diskMiB: null }

/** Returns the call by which it renews its lease. */
async function simulateHost(catnap: Catnap, name: string, scratch: string): Promise<() => Promise<unknown>> {
  const [worker, { joinToken }] = [new WorkerClient(catnap.url), await catnap.hosts.add({ name })]
  const identity = await loadOrJoin(fs.mkdtempSync(path.join(scratch, 'host-')), worker, joinToken)
  worker.identify(identity)
  const renewal: Renewal = {
    url: `https://${name}.invalid`,
    incarnation: identity.incarnation,
    repertoire: { builds: [HARDWARE.build], accelerator: HARDWARE.accelerator, devices: HARDWARE.devices },
    capacity: { ...CAPACITY, reservedDiskMiB: 0, sandboxes: 0 },
    removed: [],
  }
  return () => worker.post('/internal/hosts/lease', renewal, Lease)
}

/** Returns the calls a second of the last tenth, when the tables are nearly full. */
async function fill(url: string, { kind, projectId, count }: Omit<Load, 'first'>): Promise<number> {
  const rates: number[] = []
  for (let first = 0; first < count; first += BATCH) {
    const load: Load = { kind, projectId, first, count: Math.min(BATCH, count - first) }
    const startedMs = performance.now()
    const reply = await fetch(new URL('/load', url), { method: 'POST', body: JSON.stringify(load) })
    const text = await reply.text()
    if (!reply.ok) throw new Error(`the load failed: ${text}`)
    rates.push((1000 * load.count) / (performance.now() - startedMs))
  }
  const last = rates.slice(-Math.ceil(rates.length / 10))
  return last.reduce((sum, rate) => sum + rate, 0) / last.length
}

async function timeReads({ report, rounds }: Bench, catnap: Catnap): Promise<void> {
  const reads = {
    'list of 100': () => catnap.sandboxes.list().next(),
    'list by a state that none has': () => catnap.sandboxes.list({ state: 'running' }).next(),
    'list by a label that one in 50 has': () => catnap.sandboxes.list({ labels: { team: 'team-7' } }).next(),
    'list by a label that the oldest has': () => catnap.sandboxes.list({ labels: { run: '0' } }).next(),
    "the project's usage": () => catnap.usage({ limit: 100 }),
    "the project's usage by day": () => catnap.usage({ groupBy: 'day' }),
    'list of all hosts': () => Array.fromAsync(catnap.hosts.list()),
  }
  for (let round = 0; round < Math.min(READS, rounds); round++)
    for (const [name, read] of Object.entries(reads)) await report.samples.time<unknown>(`fleet: ${name}`, read)
}

export async function measureFleet(bench: Bench): Promise<void> {
  const { hosts, records, report, scratch } = bench
  const folder = fs.mkdtempSync(path.join(scratch, 'fleet-'))
  bundle(path.join(import.meta.dirname, 'worker/index.ts'), folder)
  const operatorKey = randomText(40)
  const variables = { MASTER_KEY: randomText(43), OPERATOR_KEY: operatorKey, LEASE_SECONDS: String(LEASE_SECONDS) }
  await using started = new AsyncDisposableStack()
  const settings = { folder, listen: '127.0.0.1', port: 0, variables }
  const runtime = started.adopt(await startRuntime(settings, path.join(folder, 'index.js')), (made) => made.dispose())
  const url = (await runtime.ready).origin
  const { id: projectId, apiKey } = await new Catnap({ url, operatorKey }).projects.create({ name: 'fleet' })
  const catnap = new Catnap({ url, apiKey, operatorKey, maxRetries: 0 })

  const renewals: (() => Promise<unknown>)[] = []
  for (let number = 0; number < hosts; number++) renewals.push(await simulateHost(catnap, `rack-${number}`, folder))
  for (const renew of renewals) await renew()
  const { figures, samples } = report
  figures['fleet: placements a second'] = await fill(url, { kind: 'place', projectId, count: records })
  figures['fleet: listings with usage a second'] = await fill(url, { kind: 'publish', projectId, count: records })

  for (const renew of renewals) await samples.time('fleet: lease renewal', renew)
  const startedMs = performance.now()
  await Promise.all(renewals.map((renew) => renew()))
  figures['fleet: lease renewals a second'] = (1000 * hosts) / (performance.now() - startedMs)
  await timeReads(bench, catnap)
  const { meta } = await (await runtime.getD1Database('DATABASE')).prepare('SELECT 1').run()
  figures['fleet: D1 bytes for a sandbox'] = z.number().parse(meta.size_after) / records
}
