import fs from 'node:fs'
import type { CreateMachine } from '../../protocol/host-api.ts'
import { rehearse } from '../channel/errands.ts'
import { ask } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import { Link } from '../channel/link.ts'
import { remove, scratchPath } from '../durable-files.ts'
import type { Log } from '../log.ts'
import { Pool } from '../pool.ts'
import { type BaseSpec, baseSpecOf } from '../snapshots/base-builder.ts'
import type { Bases } from '../snapshots/bases.ts'
import type { Restorer } from '../snapshots/restorer.ts'
import type { Vmm } from '../vmm/vmm.ts'
import { placeholderPreparation } from './preparation.ts'

/** The private memory of a VM that has run one command. */
export const SPARE_BYTES = 45 << 20
const REHEARSAL_TIMEOUT_MS = 30_000

interface Spec {
  projectId: string
  authority: string
  base: BaseSpec
}

export interface Spare {
  folder: string
  /** Paused, with its user code stopped. */
  vmm: Vmm
  /** False once the memory file that it maps has been changed under it. */
  isIntact: () => Promise<boolean>
}

interface Parts {
  folder: string
  limit: number
  bases: Bases
  restorer: Restorer
  log: Log
}

/** Goes through what a new sandbox does first, so that its pages are mapped and, under emulation, its code is translated. */
async function runIn(vmm: Vmm, authority: string): Promise<void> {
  const link = new Link(() => {})
  void vmm.ended.then((reason) => link.restart(new Error(reason)))
  link.connect(vmm.channel)
  await vmm.run()
  link.control({ op: 'resume', unixMs: Date.now(), staysFrozen: true })
  link.release()
  await ask(
    link,
    { op: 'prepare', preparation: placeholderPreparation('spare', authority) },
    NoResult,
    REHEARSAL_TIMEOUT_MS,
  )
  await rehearse(link, { argv: ['/bin/true'] }, REHEARSAL_TIMEOUT_MS)
  link.control({ op: 'suspend' })
  await ask(link, { op: 'ping' }, NoResult, REHEARSAL_TIMEOUT_MS)
  link.disconnect()
  await vmm.pause()
}

async function discard({ vmm, folder }: Spare): Promise<void> {
  await vmm.kill()
  await remove(folder)
}

/** VMs that are restored from a base ahead of a project's next create. None has run a sandbox's code. */
export class Spares {
  readonly pool: Pool<Spec, Spare>
  readonly #parts: Parts

  constructor(parts: Parts) {
    const { folder, limit, log } = parts
    this.#parts = parts
    this.pool = new Pool({ name: 'spare VM', limit, perSpec: 1, make: (spec) => this.#make(spec), discard, log })
    fs.rmSync(folder, { recursive: true, force: true })
    fs.mkdirSync(folder)
  }

  async #make({ projectId, authority, base }: Spec): Promise<Spare> {
    const { bases, restorer, log } = this.#parts
    const folder = scratchPath(this.#parts.folder)
    await using undo = new AsyncDisposableStack()
    undo.defer(() => remove(folder))
    const store = await bases.clone(base, folder)
    const { memory } = store.manifest
    const memoryFile = async (): Promise<string | null> =>
      memory?.base ? bases.memoryFile(projectId, store, memory.base) : null
    const mapped = await memoryFile()
    const vmm = undo.adopt(await restorer.restore(projectId, store), (made) => made.kill())
    await runIn(vmm, authority)
    undo.move()
    log.info({ vmm: vmm.handle.pid, ...base.size }, 'made a spare VM')
    return { folder, vmm, isIntact: async () => (await memoryFile()) === mapped }
  }

  /** Moves a spare's files to a new folder. Null if there is none that fits. */
  async take(request: CreateMachine, folder: string): Promise<Vmm | null> {
    const { projectId, authority, settings, manifest, status } = request
    if (manifest || status || settings.volumes.length > 0) return null
    const spare = await this.pool.take({ projectId, authority, base: baseSpecOf(request) })
    if (!spare) return null
    await using undo = new AsyncDisposableStack()
    undo.defer(() => discard(spare))
    if (!(await spare.isIntact()) || !spare.vmm.isAlive) return null
    fs.renameSync(spare.folder, folder)
    undo.move()
    return spare.vmm
  }
}
