// workerd, with the bindings of wrangler.toml.
import fs from 'node:fs'
import path from 'node:path'
import { convertV4MiniflareOptions, Miniflare } from 'miniflare'
import { z } from 'zod'
import { inPackage } from '../paths.ts'
import { migrate } from './d1-migrations.ts'

export const WorkerSettings = z.object({
  folder: z.string(),
  listen: z.string(),
  port: z.int(),
  variables: z.record(z.string(), z.string()),
})
export type WorkerSettings = z.infer<typeof WorkerSettings>

/** The parts of wrangler.toml that the Worker uses. */
const WranglerConfig = z.object({
  name: z.string(),
  compatibility_date: z.string(),
  compatibility_flags: z.array(z.string()),
  vars: z.record(z.string(), z.string()),
  d1_databases: z.array(z.object({ binding: z.string(), database_name: z.string(), migrations_dir: z.string() })),
  r2_buckets: z.array(z.object({ binding: z.string(), bucket_name: z.string() })),
  durable_objects: z.object({ bindings: z.array(z.object({ name: z.string(), class_name: z.string() })) }),
})

export function log(level: string, message: string): void {
  // The Worker's own lines are JSON already.
  console.log(
    message.startsWith('{"level"') ? message : JSON.stringify({ level, time: new Date().toISOString(), msg: message }),
  )
}

function createRuntime(
  { folder, listen, port, variables }: WorkerSettings,
  config: z.infer<typeof WranglerConfig>,
  script: string,
): Miniflare {
  // Miniflare writes workerd's configuration here, and cannot remove it if it is killed.
  const temporary = path.join(folder, 'tmp')
  fs.rmSync(temporary, { recursive: true, force: true })
  fs.mkdirSync(temporary)
  process.env.TMPDIR = temporary
  // Left to itself, V8 lets some 130 MiB of garbage gather behind a fast session before it collects any.
  process.env.MINIFLARE_WORKERD_V8_FLAGS ??= '--max-semi-space-size=2'
  const objects = config.durable_objects.bindings.map(({ name, class_name }) => [
    name,
    { className: class_name, useSQLite: true },
  ])
  return new Miniflare(
    convertV4MiniflareOptions({
      name: config.name,
      host: listen,
      port,
      cf: false,
      logRequests: false,
      handleStructuredLogs: ({ level, message }) => log(level, message),
      resourcePersistencePath: path.join(folder, 'state'),
      rootPath: path.dirname(script),
      modulesRoot: path.dirname(script),
      modules: [{ type: 'ESModule', path: script }],
      compatibilityDate: config.compatibility_date,
      compatibilityFlags: config.compatibility_flags,
      bindings: { ...config.vars, ...variables },
      d1Databases: Object.fromEntries(
        config.d1_databases.map(({ binding, database_name }) => [binding, database_name]),
      ),
      r2Buckets: Object.fromEntries(config.r2_buckets.map(({ binding, bucket_name }) => [binding, bucket_name])),
      durableObjects: Object.fromEntries(objects),
    }),
  )
}

/** Resolves once D1 is up to date. */
export async function startRuntime(settings: WorkerSettings, script: string): Promise<Miniflare> {
  const config = WranglerConfig.parse(JSON.parse(fs.readFileSync(inPackage('dist/worker/config.json'), 'utf8')))
  const runtime = createRuntime(settings, config, script)
  await runtime.ready
  for (const { binding, migrations_dir } of config.d1_databases)
    await migrate(await runtime.getD1Database(binding), inPackage(migrations_dir))
  return runtime
}
