import { z } from 'zod'

export const GuestFile = z.object({ path: z.string(), sha256: z.string().regex(/^[0-9a-f]{64}$/) })
export type GuestFile = z.infer<typeof GuestFile>

/** What set-up built for hostd to boot guests from. */
export const GuestFiles = z.object({
  format: z.literal(1),
  kernel: GuestFile,
  initramfs: GuestFile,
  image: GuestFile,
  tscProgram: z.string(),
  /** Given the name of a built-in template, it builds its image if need be, and prints a `GuestFile`. */
  templateProgram: z.array(z.string()),
  /** A library for QEMU and an addon for hostd, by which writes to a guest's memory are tracked. */
  native: z.object({ preload: z.string(), addon: z.string() }),
})
export type GuestFiles = z.infer<typeof GuestFiles>
