import type { Link } from '../channel/link.ts'
import type { Gate } from '../channel/tunnel.ts'
import type { Tenant } from '../machines/records.ts'
import type { Witness } from '../runs/witness.ts'
import type { Trace } from '../trace/trace.ts'
import type { Approvals } from './approvals.ts'
import type { Outside } from './outside.ts'
import type { Policy } from './policy.ts'
import type { Room } from './recorder.ts'
import type { Refusal } from './refusal.ts'

/** What the outbound connections of one sandbox share. Read `policy` and `record` afresh after an await. */
export interface EgressContext {
  readonly policy: Policy
  readonly record: Tenant
  readonly link: Link
  readonly gate: Gate
  readonly outside: Outside
  readonly trace: Trace
  readonly approvals: Approvals
  readonly bodyRoom: Room
  /** Set while the sandbox has a run. */
  readonly witness: Witness | null
  /** How far each request of a recording has been replayed. */
  positionsIn(recording: string): Map<string, number>
  /** Counts a request against the rate limit. */
  admitRequest(): Refusal | null
  /** Resolves when the sandbox may have another certificate made. */
  rationCertificate(): Promise<void>
}
