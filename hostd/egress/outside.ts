import type { Dialer } from './dialer.ts'
import type { Leaves } from './leaves.ts'
import type { Loans } from './loans.ts'

/** What the outbound connections of all sandboxes share. */
export interface Outside {
  dialer: Dialer
  loans: Loans
  leaves: Leaves
}
