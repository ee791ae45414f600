// A build from start to end. It is run again from the top after any interruption, and passes over the steps that are done.
import { hasCode } from '../../protocol/errors.ts'
import type { Cmd } from '../../protocol/exec.ts'
import { type Network, secretsOf } from '../../protocol/network.ts'
import { sha256 } from '../../protocol/signing.ts'
import { Blob, distinct, Manifest } from '../../protocol/snapshots.ts'
import { setOf } from '../archive/archive.ts'
import { unwrap } from '../http/outcome.ts'
import type { ProjectObject } from '../projects/project-object.ts'
import type { Ending } from '../templates/templates.ts'
import { IMAGE_FILE, inspectImage, packImage, pullImage, signIn } from './buildah.ts'
import { buildCompose } from './compose.ts'
import { placeContext, textOf } from './context.ts'
import { buildDevcontainer } from './devcontainer.ts'
import { buildDockerfile } from './from-dockerfile.ts'
import { BuildFailure, CONTEXT } from './order.ts'
import { type Image, profileOf } from './profile.ts'
import { createBuilder, createCheck, deleteSandbox } from './sandboxes.ts'
import { type Shift, step, Workshop } from './workshop.ts'

interface Product {
  image: Blob
  disk: Blob[]
  cache: Blob[]
  digest: string
}

function projectOf({ env, order }: Shift): DurableObjectStub<ProjectObject> {
  return env.PROJECTS.getByName(order.projectId)
}

function say(shift: Shift, text: string): void {
  const { journal } = shift
  if (journal.recall(`say ${text}`)) return
  journal.note(`say ${text}`, true)
  journal.write(`catnap: ${text}\n`)
}

function warn(shift: Shift, warnings: string[]): void {
  shift.journal.note('warnings', warnings)
  for (const warning of warnings) say(shift, `warning: ${warning}`)
}

async function hold(shift: Shift, blobs: Blob[]): Promise<void> {
  if (!unwrap(await projectOf(shift).holdForBuild(shift.order.id, await setOf(distinct(blobs)))))
    throw new BuildFailure('A part of the template was cleared away before the build could keep it. Build it again.')
}

async function makeImage(workshop: Workshop): Promise<{ image: Image; starts?: Cmd[] }> {
  const { shift } = workshop
  const { dockerfile = '', image, devcontainer, target } = shift.order.build
  if (devcontainer) return buildDevcontainer(workshop, devcontainer, (warnings) => warn(shift, warnings))
  if (image) return { image: await inspectImage(workshop, await pullImage(workshop, image)) }
  const title = typeof dockerfile === 'string' ? 'Dockerfile' : dockerfile.path
  const job = { name: 'template', title, context: CONTEXT, ignoreFile: `${CONTEXT}/${title}.dockerignore`, target }
  return {
    image: await inspectImage(
      workshop,
      await buildDockerfile(workshop, { ...job, dockerfile: await textOf(workshop, dockerfile) }),
    ),
  }
}

function cacheOf({ volumes }: Manifest): Blob[] {
  return volumes[0]?.layers ?? []
}

/** Stops the builder. */
function saveDisks(workshop: Workshop, part: 'disks' | 'volumes'): Promise<Manifest> {
  return step(workshop.shift, 'save the disks', async () => {
    const manifest = await workshop.call({ kind: 'exportDisks', part }, Manifest)
    await hold(workshop.shift, [...cacheOf(manifest), ...(part === 'disks' ? [manifest.image, ...manifest.disk] : [])])
    return manifest
  })
}

async function produceImage(workshop: Workshop): Promise<Product> {
  const { shift } = workshop
  const { build } = shift.order
  const { image, starts } = await makeImage(workshop)
  const profile = profileOf(image, build, starts)
  if (profile.services.length > 0 && build.start === undefined && !starts)
    say(
      shift,
      `The template starts the image's own command, ${JSON.stringify(image.command)}. A start of null turns that off.`,
    )
  const digest = await sha256(JSON.stringify([image.id, profile]))
  let blob = await step(shift, 'look for the same image', async (): Promise<Blob | null> => {
    const same = await projectOf(shift).imageWith(build.name, digest)
    if (same) await hold(shift, [same])
    return same && Blob.parse(same)
  })
  say(shift, blob ? 'An earlier version has the same image.' : 'Packing the image.')
  if (!blob) await packImage(workshop, image, profile)
  blob ??= await step(shift, 'store the image', async () => {
    const stored = await workshop.call({ kind: 'exportImage', path: IMAGE_FILE }, Blob)
    await hold(shift, [stored])
    return stored
  })
  say(shift, 'Saving the layer cache.')
  return { image: blob, disk: [], cache: cacheOf(await saveDisks(workshop, 'volumes')), digest }
}

async function produce(shift: Shift): Promise<Product> {
  const { compose } = shift.order.build
  say(shift, "Starting a builder. A host's first takes some minutes longer.")
  const workshop = new Workshop(shift, await createBuilder(shift))
  await placeContext(workshop)
  await signIn(workshop)
  if (compose === undefined) return produceImage(workshop)
  await buildCompose(workshop, compose, (warnings) => warn(shift, warnings))
  say(shift, 'Saving the disk.')
  const manifest = await saveDisks(workshop, 'disks')
  const { image, disk } = manifest
  return { image, disk, cache: cacheOf(manifest), digest: await sha256(JSON.stringify([image, disk])) }
}

/** A base is built for whichever sandbox comes first, so it can have no secret, recording or approval of its own. */
function networkOfStart({ rules, record: _, ...network }: Network): Network {
  const plain = rules.map(({ headers, ...rule }) =>
    secretsOf({ ...rule, headers }).length > 0 ? rule : { ...rule, headers },
  )
  const unanswerable = ({ host, cidr, preset, ports }: Network['rules'][number]): Network['rules'][number] => ({
    host,
    cidr,
    preset,
    ports,
    action: 'deny',
  })
  return {
    ...network,
    rules: plain.map((rule) => (rule.action === 'ask' || rule.action === 'replay' ? unanswerable(rule) : rule)),
  }
}

export async function runPipeline(shift: Shift): Promise<Omit<Extract<Ending, { error: null }>, 'warnings'>> {
  const { env, order } = shift
  const { id, build } = order
  const { image, disk, cache, digest } = await step(shift, 'produce', () => produce(shift))
  await deleteSandbox(env, order, 'builder')
  await projectOf(shift).proposeRecipe({ kind: 'built', id, image, disk, network: networkOfStart(build.network) })
  say(shift, 'Booting the template, and waiting until it is ready.')
  await createCheck(shift).catch((error: unknown) => {
    if (!hasCode(error, 'service_not_ready')) throw error
    const [message = '', output = ''] = error.message.split(/ Its output ends with:\n(.*)/s)
    shift.journal.write(output && `${output}\n`)
    throw new BuildFailure(message, { output })
  })
  return { error: null, digest, tags: build.tags, cache }
}
