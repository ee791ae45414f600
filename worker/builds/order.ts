import type { BuildError, BuildTemplate } from '../../protocol/templates.ts'

/** Where a builder has the context. A Compose template's sandboxes have it there too. */
export const CONTEXT = '/home/user/project'

/** All that a build's object needs. It is stored, sealed. */
export interface BuildOrder {
  format: 1
  id: string
  projectId: string
  build: BuildTemplate
  deadlineMs: number
  contextParts: number
}

/** Ends a build, for a cause that another try would meet again. */
export class BuildFailure extends Error {
  readonly details: BuildError

  constructor(message: string, { line = null, output = '' }: Partial<BuildError> = {}) {
    super(message)
    this.details = { message, line, output }
  }
}

/** A builder is given a registry's secret as any other, so that its placeholder is swapped. */
export function secretsOfBuilder({ secrets, registries }: BuildTemplate): Record<string, string> {
  const ofRegistries = Object.values(registries).flatMap(({ secret }, index) =>
    secret ? [[`CATNAP_REGISTRY_${index}`, secret]] : [],
  )
  return { ...Object.fromEntries(ofRegistries), ...secrets }
}
