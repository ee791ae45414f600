import { COMPONENTS, type Health } from '../../protocol/health.ts'
import { within } from '../../protocol/within.ts'
import { database } from '../database/database.ts'
import { hosts } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { logFailure } from '../http/outcome.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

type Component = Health['components'][number]

const TIMEOUT_MS = 5000
/** No region can have this name. An object stays where it was first called, which a probe must not decide for a real one. */
const NO_REGION = '_health'

/** Each only reads, so probing costs no storage and may be done as often as anyone likes. */
const PROBES: Record<Component['name'], (env: Env) => Promise<unknown>> = {
  database: (env) => database(env).select().from(hosts).limit(1),
  storage: (env) => env.BLOBS.head('health'),
  objects: (env) => env.PLACEMENTS.getByName(NO_REGION).countSandboxes(''),
  keys: (env) => deriveKey(env, 'health'),
}

async function probe(env: Env, name: Component['name']): Promise<Component> {
  const startedMs = Date.now()
  try {
    const answered = await within(
      TIMEOUT_MS,
      PROBES[name](env).then(() => true),
    )
    if (!answered) throw new Error(`no answer in ${TIMEOUT_MS} ms`)
    return { name, ok: true, durationMs: Date.now() - startedMs }
  } catch (error) {
    logFailure('a health check failed', error, { component: name })
    return { name, ok: false, durationMs: Date.now() - startedMs }
  }
}

export async function checkHealth(env: Env): Promise<Health> {
  const components = await Promise.all(COMPONENTS.map((name) => probe(env, name)))
  return { ok: components.every(({ ok }) => ok), components }
}
