import fs from 'node:fs'
import path from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { z } from 'zod'

const Row = z.object({ key: z.string(), bytes: z.number(), blobId: z.string() })
export type StoredObject = z.infer<typeof Row>

/** The objects in a local platform's R2, as Miniflare keeps them. It may be running. */
export function listBucket(home: string): StoredObject[] {
  return fs.globSync('worker/state/r2/**/*.sqlite', { cwd: home }).flatMap((file) => {
    using database = new DatabaseSync(path.join(home, file), { readOnly: true, timeout: 10_000 })
    if (!database.prepare("SELECT 1 FROM sqlite_master WHERE name = '_mf_objects'").get()) return []
    const rows = database.prepare('SELECT key, size AS bytes, blob_id AS blobId FROM _mf_objects').all()
    return rows.map((row) => Row.parse(row))
  })
}
