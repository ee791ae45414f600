// Takes a run's output and artifacts out of its sandbox.
import { z } from 'zod'
import { ApiError, hasCode, messageOf, oldGeneration } from '../../protocol/errors.ts'
import { type ByteRange, DirEntry } from '../../protocol/files.ts'
import type { GuestDownload } from '../../protocol/guest.ts'
import { isTooDeep } from '../../protocol/json.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { readLimited } from '../../protocol/parse.ts'
import { RUN_FOLDER } from '../../protocol/run-watch.ts'
import type { Artifact } from '../../protocol/runs.ts'
import { downloadRequest } from '../relay/direct.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'
import { type Shift, step } from './shift.ts'

export const PART_BYTES = 8 << 20
/** What an agent can bring about by leaving something odd in a file's place. */
const OWN_DOING = [
  'file_not_found',
  'file_conflict',
  'permission_denied',
  'range_not_satisfiable',
  'too_large',
  'invalid_request',
] as const

export function partName(index: number, part: number): string {
  return `artifact_v1/${index}/${part}`
}

/** With the agent's own permissions, so that a link leads to nothing that it could not have copied. */
async function download(
  { order, store }: Shift,
  sandbox: RemoteSandbox,
  name: string,
  request: { op: 'read'; range: ByteRange | null } | Omit<Extract<GuestDownload, { query: unknown }>, 'target'>,
  maxBytes: number,
): Promise<Uint8Array> {
  const target = { path: `${RUN_FOLDER}/${name}`, user: order.run.user }
  const withoutSudo = downloadRequest({ ...request, target }, false)
  const requireGeneration = async (): Promise<void> => {
    const [began, { generation }] = [store.steps.recall<number>('attach')?.value ?? 0, await sandbox.view()]
    if (generation !== began) throw oldGeneration(began, generation)
  }
  // A sandbox that has gone back in time may have an earlier run's files.
  const { body } = await sandbox.send(() => withoutSudo).finally(requireGeneration)
  return readLimited(body, maxBytes).catch((cause: unknown) => {
    throw cause instanceof ApiError ? cause : new ApiError('unavailable', 'A download was cut off.', { cause })
  })
}

export interface OutputProblem {
  isMissing: boolean
  /** It completes "Its output …". */
  text: string
}

/** Keeps the output, or says why there is none. */
export async function readOutput(shift: Shift, sandbox: RemoteSandbox): Promise<OutputProblem | null> {
  const invalid = (text: string): OutputProblem => ({ isMissing: false, text })
  const bytes = await download(shift, sandbox, 'output.json', { op: 'read', range: null }, LIMITS.runOutputBytes).catch(
    (error: unknown) => (hasCode(error, ...OWN_DOING) ? error : Promise.reject(error)),
  )
  if (hasCode(bytes, 'file_not_found'))
    return { isMissing: true, text: 'is missing: it wrote nothing to $CATNAP_OUTPUT.' }
  if (bytes instanceof ApiError)
    return invalid(
      bytes.code === 'too_large'
        ? `has over ${LIMITS.runOutputBytes} bytes. Make it an artifact.`
        : `cannot be read: ${bytes.message}`,
    )
  let output: unknown
  try {
    output = JSON.parse(new TextDecoder('utf-8', { fatal: true, ignoreBOM: false }).decode(bytes))
  } catch (error) {
    return invalid(`is not JSON: ${messageOf(error).slice(0, 500).toWellFormed()}`)
  }
  if (isTooDeep(output)) return invalid(`is nested over ${LIMITS.jsonDepth} deep.`)
  await shift.store.shelf.keep('output', output)
  return null
}

async function listArtifacts(shift: Shift, sandbox: RemoteSandbox): Promise<{ found: Artifact[]; warnings: string[] }> {
  const query = { pattern: '**', exclude: [], limit: 10 * LIMITS.artifacts }
  try {
    const bytes = await download(shift, sandbox, 'artifacts', { op: 'glob', query }, 1 << 20)
    const listing = z
      .object({ items: z.array(DirEntry), truncated: z.boolean() })
      .parse(JSON.parse(new TextDecoder().decode(bytes)))
    const files = listing.items.filter(({ type }) => type === 'file')
    let room: number = LIMITS.artifactsBytes
    const found = files.filter(({ size }) => size <= room && (room -= size) >= 0).slice(0, LIMITS.artifacts)
    const limit = `a run keeps ${LIMITS.artifacts}, of ${LIMITS.artifactsBytes} bytes in all`
    const isCut = listing.truncated || found.length < files.length
    return {
      found: found.map(({ name, size }) => ({ name, size })),
      warnings: isCut ? [`Some artifacts were left out: ${limit}.`] : [],
    }
  } catch (error) {
    if (!hasCode(error, ...OWN_DOING)) throw error
    return { found: [], warnings: [`The artifacts could not be listed: ${error.message}`] }
  }
}

/** A part's name has the artifact's place in the run's list. */
export async function collectArtifacts(shift: Shift, sandbox: RemoteSandbox): Promise<void> {
  const { store } = shift
  const { found, warnings } = await step(shift, 'list the artifacts', () => listArtifacts(shift, sandbox))
  const artifacts: Artifact[] = []
  for (const [number, { name, size }] of found.entries()) {
    const copy = async (): Promise<null> => {
      for (let part = 0; part * PART_BYTES < size; part++) {
        const range = { first: part * PART_BYTES, last: Math.min(size, (part + 1) * PART_BYTES) - 1 }
        await step(shift, `copy artifact ${number} ${part}`, async () => {
          const bytes = await download(shift, sandbox, `artifacts/${name}`, { op: 'read', range }, PART_BYTES)
          if (bytes.length <= range.last - range.first) throw new ApiError('file_conflict', 'it has shrunk')
          await store.shelf.putBytes(partName(artifacts.length, part), bytes)
        })
      }
      return null
    }
    const problem = await step(shift, `copy artifact ${number}`, () =>
      copy().catch((error: unknown) => (hasCode(error, ...OWN_DOING) ? error.message : Promise.reject(error))),
    )
    if (problem === null) artifacts.push({ name, size })
    else warnings.push(`The artifact ${name.slice(0, 200)} was left out: ${problem.slice(0, 300)}`)
  }
  store.show({ artifacts, warnings })
}
