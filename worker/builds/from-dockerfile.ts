import { buildImage, type Job, offerBase } from './buildah.ts'
import { BuildFailure } from './order.ts'
import type { Workshop } from './workshop.ts'

/** For a Dockerfile that a user has written. Returns the name that the image has in the builder. */
export async function buildDockerfile(workshop: Workshop, job: Job): Promise<string> {
  const { buildArgs } = workshop.shift.order.build
  const named = [job.dockerfile, ...Object.values({ ...job.args, ...buildArgs })].join('\n')
  const [, other] = /^\s*FROM\s+catnap\/(?!base\b)(\S+)/im.exec(job.dockerfile) ?? []
  if (other)
    throw new BuildFailure(
      `${job.title}: there is no catnap/${other}. Of the built-in images, catnap/base can be extended.`,
    )
  if (named.includes('catnap/base')) await offerBase(workshop)
  return buildImage(workshop, job)
}
