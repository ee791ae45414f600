import type { HostLink } from '../sandboxes/host-link.ts'
import type { RecordStore } from '../sandboxes/record.ts'
import type { Position } from './client.ts'

/** What the clients of one sandbox have in common. */
export interface Shared {
  store: RecordStore
  link: HostLink
  onAwake(): void
  readOnlyPositions(): Position[]
  /** Of the requests that have no answer yet. */
  waitingLength: number
}
