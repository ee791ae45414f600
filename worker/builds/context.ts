// The files that a build starts from.
import { decodeText, fromBase64 } from '../../protocol/bytes.ts'
import { messageOf } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Definition } from '../../protocol/templates.ts'
import { readPart } from '../templates/contexts.ts'
import { SCRATCH } from './buildah.ts'
import { cleanText } from './dockerfile.ts'
import { BuildFailure, CONTEXT } from './order.ts'
import type { Workshop } from './workshop.ts'

const UNPACK = `set -eu
cat ${SCRATCH}/parts/* >${SCRATCH}/context
rm -r ${SCRATCH}/parts
mkdir -p ${CONTEXT}
tar -xf ${SCRATCH}/context --no-same-owner -C ${CONTEXT} 2>&1
rm ${SCRATCH}/context
chown -hR user: ${CONTEXT}`

/** One from git or a tarball is the builder's own `source`, and is there already. */
export async function placeContext(workshop: Workshop): Promise<void> {
  const { env, order } = workshop.shift
  const { upload, files = {}, git } = order.build.context ?? {}
  for (const [path, text] of Object.entries(files)) await workshop.write(`${CONTEXT}/${path}`, () => text)
  for (let index = 0; index < order.contextParts; index++) {
    await workshop.write(`${SCRATCH}/parts/${String(index).padStart(4, '0')}`, async () => {
      const part = await readPart(env, upload ?? '', index)
      if (!part) throw new BuildFailure(`Part ${index} of the context was never uploaded.`)
      return part
    })
  }
  if (upload) await workshop.do('unpack the context', ['sh', '-c', UNPACK])
  // As in Docker's own builds from git. It differs in each clone, so the cache would never be used.
  // The context of a devcontainer or a Compose project is its workspace, and keeps it.
  else if (git && order.build.dockerfile !== undefined)
    await workshop.read('prepare the context', ['rm', '-rf', `${CONTEXT}/.git`])
  else await workshop.read('prepare the context', ['install', '-d', '-o', 'user', '-g', 'user', CONTEXT])
}

/** `path` is absolute, or within the context. */
export async function readFile(workshop: Workshop, path: string): Promise<string> {
  const script = `cd ${CONTEXT} && [ -f "$1" ] || { echo "the context has no such file" >&2; exit 1; }
    head -c ${LIMITS.definitionBytes + 1} -- "$1" | base64 -w0`
  const bytes = fromBase64(await workshop.read(`read ${path}`, ['sh', '-c', script, 'catnap-read', path]))
  try {
    if (bytes.length > LIMITS.definitionBytes) throw new Error(`it has over ${LIMITS.definitionBytes} bytes`)
    return cleanText(decodeText(bytes))
  } catch (error) {
    throw new BuildFailure(`${path} cannot be used: ${messageOf(error)}.`)
  }
}

export async function textOf(workshop: Workshop, definition: Definition): Promise<string> {
  return typeof definition === 'string' ? cleanText(definition) : readFile(workshop, definition.path)
}
