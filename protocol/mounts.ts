import { z } from 'zod'
import { integer, Name, Path, Time } from './fields.ts'
import { NAME_FORM } from './ids.ts'
import { LIMITS } from './limits.ts'

const SYSTEM_FOLDERS = ['/proc', '/sys', '/dev', '/run', '/etc']

export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith('/') ? folder : `${folder}/`)
}

const MountPath = Path.overwrite((path) => path.replace(/(?<=[^/])\/$/, ''))
  .refine(
    (path) => /^(\/(?!\.\.?(\/|$))[^/]+)+$/.test(path),
    'must be an absolute path such as /data, without "." or ".."',
  )
  .refine(
    (path) => !SYSTEM_FOLDERS.some((folder) => isWithin(path, folder)),
    `must not be in ${SYSTEM_FOLDERS.join(', ')}`,
  )

/** An id or a name. */
export const Reference = z.string().regex(NAME_FORM, 'must be an id or a name')

export const Mount = z
  .strictObject({
    volume: Reference.optional(),
    drive: Reference.optional(),
    path: MountPath,
    readOnly: z.boolean().default(false),
  })
  .refine(({ volume, drive }) => (volume === undefined) !== (drive === undefined), 'needs one of volume and drive')
  .meta({ id: 'Mount' })
export type Mount = z.infer<typeof Mount>

export const Mounts = z
  .array(Mount)
  .max(LIMITS.volumesPerSandbox + LIMITS.drivesPerSandbox)
  .refine(
    (all) => all.filter(({ volume }) => volume).length <= LIMITS.volumesPerSandbox,
    `may have at most ${LIMITS.volumesPerSandbox} volumes`,
  )
  .refine(
    (all) => all.filter(({ drive }) => drive).length <= LIMITS.drivesPerSandbox,
    `may have at most ${LIMITS.drivesPerSandbox} drives`,
  )
  .refine(
    (all) => !all.some((one) => all.some((other) => other !== one && isWithin(one.path, other.path))),
    'must not have one path in or at another',
  )

export const CreateVolume = z
  .strictObject({ name: Name, sizeMiB: integer(LIMITS.volumeMiB).default(10_240) })
  .meta({ id: 'CreateVolume' })
export type CreateVolume = z.infer<typeof CreateVolume>

export const Volume = z
  .object({
    id: z.string(),
    name: z.string(),
    sizeMiB: z.int(),
    attachedTo: z.string().nullable().meta({ description: "A sandbox's id." }),
    storedBytes: z.number().meta({ description: 'As of its last detachment.' }),
    recovery: z
      .object({ at: Time, rolledBackTo: Time.nullable(), reason: z.string() })
      .nullable()
      .meta({ description: 'Set if its last sandbox may have had writes that could not be saved.' }),
    createdAt: Time,
  })
  .meta({ id: 'Volume' })
export type Volume = z.infer<typeof Volume>
