import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'

export const PRIVATE = 0o600

/** After a crash the file has its old content or the new. It never has wider rights than `mode`. */
export function writeWhole(file: string, content: string, mode: number): void {
  const draft = `${file}.${randomUUID()}`
  fs.mkdirSync(path.dirname(file), { recursive: true, mode: mode === PRIVATE ? 0o700 : 0o755 })
  fs.writeFileSync(draft, content, { mode, flag: 'wx', flush: true })
  fs.renameSync(draft, file)
  const folder = fs.openSync(path.dirname(file), 'r')
  fs.fsyncSync(folder)
  fs.closeSync(folder)
}

export function toJsonText(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`
}
