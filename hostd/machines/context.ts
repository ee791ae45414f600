import type { Slots } from '../../protocol/slots.ts'
import type { Fetcher } from '../archive/fetcher.ts'
import type { Uploader } from '../archive/uploader.ts'
import type { WorkerClient } from '../control/worker-client.ts'
import type { Outside } from '../egress/outside.ts'
import type { Log } from '../log.ts'
import type { Bases } from '../snapshots/bases.ts'
import type { Folds } from '../snapshots/folds.ts'
import type { BootFiles } from '../snapshots/guest-files.ts'
import type { Restorer } from '../snapshots/restorer.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import type { Reservations } from './capacity.ts'
import type { Fence } from './fence.ts'
import type { FrozenCache } from './frozen-cache.ts'
import type { Records } from './records.ts'
import type { Spares } from './spares.ts'

/** The parts of a host that its sandboxes share. */
export interface HostContext {
  log: Log
  sandboxesFolder: string
  records: Records
  hypervisor: Hypervisor
  restorer: Restorer
  spares: Spares
  folds: Folds
  bases: Bases
  bootFiles: BootFiles
  reservations: Reservations
  frozen: FrozenCache
  outside: Outside
  fence: Fence
  worker: WorkerClient
  uploader: Uploader
  fetcher: Fetcher
  uploadSeconds: number | null
  /** Uploads that somebody waits for do not queue here. */
  backgroundUploads: Slots
}
