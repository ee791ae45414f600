import { z } from 'zod'

export const COMPONENTS = ['database', 'storage', 'objects', 'keys'] as const

export const Health = z
  .object({
    ok: z.boolean(),
    components: z.array(z.object({ name: z.enum(COMPONENTS), ok: z.boolean(), durationMs: z.number() })),
  })
  .meta({ id: 'Health' })
export type Health = z.infer<typeof Health>

/** What hostd answers at /health. */
export const HostHealth = z.object({ ok: z.boolean(), problems: z.array(z.string()), hasLease: z.boolean() })
export type HostHealth = z.infer<typeof HostHealth>
