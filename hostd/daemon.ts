import fs from 'node:fs'
import net from 'node:net'
import os from 'node:os'
import path from 'node:path'
import type { HostOptions } from '../protocol/host-options.ts'
import { Slots } from '../protocol/slots.ts'
import { within } from '../protocol/within.ts'
import { createApp } from './api/app.ts'
import { serve } from './api/server.ts'
import { Evictor } from './archive/evictor.ts'
import { Fetcher } from './archive/fetcher.ts'
import { Uploader } from './archive/uploader.ts'
import { loadOrJoin } from './control/join.ts'
import { LeaseKeeper } from './control/lease.ts'
import { Outbox } from './control/outbox.ts'
import { WorkerClient } from './control/worker-client.ts'
import { removeScratch } from './durable-files.ts'
import { Dialer } from './egress/dialer.ts'
import { Leaves } from './egress/leaves.ts'
import { Loans } from './egress/loans.ts'
import type { Log } from './log.ts'
import { type HostLimits, Reservations } from './machines/capacity.ts'
import type { HostContext } from './machines/context.ts'
import { Fence } from './machines/fence.ts'
import { Fleet } from './machines/fleet.ts'
import { FrozenCache } from './machines/frozen-cache.ts'
import { Records } from './machines/records.ts'
import { SPARE_BYTES, Spares } from './machines/spares.ts'
import { serveMonitor } from './monitoring/server.ts'
import { Bases } from './snapshots/bases.ts'
import { Folds } from './snapshots/folds.ts'
import { PARKED_BYTES, Restorer } from './snapshots/restorer.ts'
import { EMULATION_WARNING, type Survey, surveyMachine } from './survey.ts'
import { describeGaps } from './vmm/isolation.ts'

const MIB = 2 ** 20
const BACKGROUND_UPLOADS = 4
/** The next hostd needs the rest of the lease to start. */
const HAND_OVER_MS = 5000

export interface Daemon {
  /** Resolves when the host first holds a lease. */
  ready: Promise<void>
  /** Saves every sandbox. Resolves to false if one had to be left frozen. */
  stop(): Promise<boolean>
  /** Leaves every VM as it is, for the next hostd to adopt. The process must exit at once after it. */
  handOver(): Promise<void>
}

/** The machine's memory, or its container's, less a tenth for the system, hostd and the VMMs themselves. */
function defaultMemoryMiB(): number {
  return Math.floor((Math.min(os.totalmem(), process.constrainedMemory() || Infinity) * 0.9) / MIB)
}

function limitsOf(options: HostOptions, memoryMiB: number): HostLimits {
  const { memoryOvercommit, cpuOvercommit, diskOvercommit, minFreeDiskMiB } = options
  const { blocks, bsize } = fs.statfsSync(options.folder)
  return {
    memoryMiB: Math.floor(memoryMiB * memoryOvercommit),
    vcpus: cpuOvercommit ? Math.floor(os.availableParallelism() * cpuOvercommit) : null,
    diskMiB: diskOvercommit ? Math.floor((blocks * bsize * diskOvercommit) / MIB) : null,
    minFreeDiskMiB,
  }
}

async function assemble(
  options: HostOptions,
  { hypervisor, bootFiles }: Survey,
  records: Records,
  log: Log,
): Promise<HostContext> {
  const [sandboxesFolder, basesFolder] = [path.join(options.folder, 'sandboxes'), path.join(options.folder, 'bases')]
  for (const folder of [sandboxesFolder, basesFolder]) fs.mkdirSync(folder, { recursive: true })
  await removeScratch(basesFolder)
  const memoryMiB = options.memoryMiB ?? defaultMemoryMiB()
  const limits = limitsOf(options, memoryMiB)
  const reservations = new Reservations(limits, options.folder)
  // Frozen VMs live in what the awake ones leave.
  const spareMiB = (): number => (limits.memoryMiB - reservations.awakeMemoryMiB) / options.memoryOvercommit
  const frozenBudgetBytes = (options.frozenBudgetMiB ?? memoryMiB / 2) * MIB
  // VMs that are started ahead count against that budget, and each kind may have a quarter of it.
  const fitting = (count: number, bytes: number): number => Math.floor(Math.min(count, frozenBudgetBytes / 4 / bytes))
  const bases = new Bases(basesFolder, bootFiles, hypervisor, options.baseBudgetMiB * MIB, log)
  const folds: Folds = new Folds({
    folder: path.join(options.folder, 'folds'),
    log,
    hasRoomFor: (bytes) => !reservations.isDiskShort(2 * bytes),
    onDrop: (file) => restorer.forgetFold(file),
  })
  const restorer = new Restorer({
    hypervisor,
    bases,
    folds,
    parkedLimit: fitting(options.parkedVmms, PARKED_BYTES),
    log,
  })
  const limit = fitting(options.spareVms, SPARE_BYTES)
  const spares = new Spares({ folder: path.join(options.folder, 'spares'), limit, bases, restorer, log })
  const aheadBytes = (): number => restorer.parkedBytes + spares.pool.size * SPARE_BYTES
  const worker = new WorkerClient(options.workerUrl)
  return {
    log,
    sandboxesFolder,
    records,
    hypervisor,
    bootFiles,
    reservations,
    bases,
    folds,
    restorer,
    spares,
    frozen: new FrozenCache(() => Math.min(frozenBudgetBytes - aheadBytes(), spareMiB() * MIB)),
    outside: {
      dialer: new Dialer(options, process.env.CATNAP_EGRESS_PROXY),
      loans: new Loans(worker),
      leaves: new Leaves(),
    },
    fence: new Fence(),
    worker,
    uploader: new Uploader(worker),
    fetcher: new Fetcher(worker),
    uploadSeconds: options.uploadSeconds,
    backgroundUploads: new Slots(BACKGROUND_UPLOADS),
  }
}

function logSurvey({ hypervisor, isolation, emulatedBecause }: Survey, log: Log): void {
  const { accelerator, cpuModel } = hypervisor.hardware
  if (emulatedBecause) log.warn({ accelerator, because: emulatedBecause }, EMULATION_WARNING)
  else log.info({ accelerator, cpuModel }, 'guests run under KVM')
  const off = describeGaps(isolation)
  if (off.length > 0) log.warn({ off }, 'some walls around VMMs are off; run hostd as root for all of them')
}

export async function startDaemon(options: HostOptions, log: Log): Promise<Daemon> {
  const { folder } = options
  fs.mkdirSync(folder, { recursive: true })
  // Files below are opened up to VMMs' uids, so this is what keeps the machine's other users out.
  fs.chmodSync(folder, 0o700)
  const records = new Records(path.join(folder, 'state.db'))
  const pidFile = path.join(folder, 'pid')
  fs.writeFileSync(pidFile, `${process.pid}\n`)

  const survey = await surveyMachine(options)
  logSurvey(survey, log)
  const host = await assemble(options, survey, records, log)
  const fleet = new Fleet(host)
  await fleet.recover()

  const { worker, fence } = host
  const identity = await loadOrJoin(folder, worker, process.env.CATNAP_JOIN_TOKEN)
  worker.identify(identity)
  const { server, port } = await serve(createApp(fleet, host, identity).fetch, options)
  const url = options.url ?? `http://${net.isIPv6(options.listen) ? `[${options.listen}]` : options.listen}:${port}`
  const [{ repertoire }, { incarnation }] = [survey.hypervisor, identity]
  const outbox = new Outbox(records, worker, log)
  const describe = () => ({ url, incarnation, repertoire, capacity: host.reservations.report() })
  const lease = new LeaseKeeper({ worker, fence, fleet, log, describe })
  const evictor = new Evictor(host, fleet, options.archiveSeconds)
  await serveMonitor(options, { host, fleet, isolation: survey.isolation })
  log.info({ url, hostId: identity.hostId }, 'listening')

  return {
    ready: lease.start(),
    async handOver() {
      lease.stop()
      evictor.stop()
      server.close()
      // Adoption copes with an exit at any instant, but a VM in the middle of a change may have to be restored again.
      const settled = Promise.all(fleet.machines.map((machine) => machine.isAwake()))
      await within(
        HAND_OVER_MS,
        settled.then(() => outbox.deliver()),
      )
      await records.flush()
      fs.rmSync(pidFile, { force: true })
    },
    async stop() {
      lease.stop()
      evictor.stop()
      server.close()
      // Should this host stay away for longer than its lease, a peer goes on from what was uploaded.
      const saving = fleet.shutDown({ uploads: lease.hasPeers })
      const [savedAll] = await Promise.all([saving, host.spares.pool.close(), host.restorer.close()])
      server.closeAllConnections()
      await outbox.deliver()
      survey.isolation.cgroups.close()
      records.close()
      fs.rmSync(pidFile, { force: true })
      return savedAll
    },
  }
}
