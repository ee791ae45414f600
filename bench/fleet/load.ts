// What the fleet's benchmark and its Worker agree on.
import { z } from 'zod'
import type { Hardware } from '../../protocol/snapshots.ts'

export const HARDWARE: Hardware = {
  build: '0'.repeat(64),
  accelerator: 'kvm',
  cpuModel: 'qemu64'.padEnd(120),
  devices: 1,
}

/** `place` asks Placement for a host, and `publish` writes a sandbox's row to D1 and its reading to the ledger. */
export const Load = z.object({
  kind: z.enum(['place', 'publish']),
  projectId: z.string(),
  first: z.int(),
  count: z.int(),
})
export type Load = z.infer<typeof Load>
