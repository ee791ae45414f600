import { z } from 'zod'

const file = z.object({ path: z.string(), sha256: z.string().regex(/^[0-9a-f]{64}$/) })

/** What set-up built for hostd to boot guests from. */
export const GuestFiles = z.object({
  format: z.literal(1),
  kernel: file,
  initramfs: file,
  image: file,
  tscProgram: z.string(),
  /** A library for QEMU and an addon for hostd, by which writes to a guest's memory are tracked. */
  native: z.object({ preload: z.string(), addon: z.string() }),
})
export type GuestFiles = z.infer<typeof GuestFiles>
