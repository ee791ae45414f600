import type { Outside } from '../egress/outside.ts'
import type { Log } from '../log.ts'
import type { Bases } from '../snapshots/bases.ts'
import type { BootFiles } from '../snapshots/guest-files.ts'
import type { Parking } from '../vmm/parking.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import type { Reservations } from './capacity.ts'
import type { FrozenCache } from './frozen-cache.ts'
import type { Records } from './records.ts'

/** The parts of a host that its sandboxes share. */
export interface HostContext {
  log: Log
  sandboxesFolder: string
  records: Records
  hypervisor: Hypervisor
  parking: Parking
  bases: Bases
  bootFiles: BootFiles
  reservations: Reservations
  frozen: FrozenCache
  outside: Outside
  /** Why no guest may run just now, or null. */
  fence: string | null
}
