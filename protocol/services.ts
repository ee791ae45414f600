import { z } from 'zod'
import { Cmd, Exit, Seconds } from './exec.ts'
import { byteLength, Name, Path, Port, UserName } from './fields.ts'
import { LIMITS } from './limits.ts'

export const ServiceSettings = z
  .strictObject({
    cmd: Cmd,
    port: Port.nullish(),
    restart: z
      .union([z.enum(['on-failure', 'always', 'never']), z.boolean()], {
        error: 'must be "on-failure" (or true), "always", or "never" (or false)',
      })
      .optional(),
    cwd: Path.optional(),
    user: UserName.optional(),
  })
  .meta({ id: 'ServiceSettings' })
export type ServiceSettings = z.infer<typeof ServiceSettings>

export const NamedService = z.strictObject({ name: Name, ...ServiceSettings.shape }).meta({ id: 'NamedService' })
export type NamedService = z.infer<typeof NamedService>

export const Services = z
  .array(NamedService)
  .max(LIMITS.services, `must have at most ${LIMITS.services} entries`)
  .refine((all) => new Set(all.map(({ name }) => name)).size === all.length, 'must not have a name twice')
  .refine(
    (all) => byteLength(JSON.stringify(all)) <= LIMITS.servicesBytes,
    `must be at most ${LIMITS.servicesBytes} bytes`,
  )

export const ServiceState = z.enum(['running', 'restarting', 'exited', 'failed'])

export const Service = z
  .object({
    name: z.string(),
    state: ServiceState,
    ready: z.boolean().meta({ description: 'It runs, and something listens on its port if it has one.' }),
    port: z.int().nullable(),
    processId: z.string().nullable().meta({ description: 'Of its latest run.' }),
    restarts: z.int(),
    lastExit: Exit.nullable(),
    error: z.string().nullable().meta({ description: 'Why its last start failed.' }),
  })
  .meta({ id: 'Service' })
export type Service = z.infer<typeof Service>

export const AwaitService = z.strictObject({ timeoutSeconds: Seconds.default(60) }).meta({ id: 'AwaitService' })
