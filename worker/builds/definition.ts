import { ApiError } from '../../protocol/errors.ts'
import type { BuildTemplate } from '../../protocol/templates.ts'
import { parseDevcontainer } from './devcontainer-file.ts'
import { cleanText, linesOfStages } from './dockerfile.ts'
import { BuildFailure } from './order.ts'

/** Refuses what needs no builder to be found wrong, and returns the warnings that are known by now. */
export function checkDefinition({ dockerfile, devcontainer }: BuildTemplate): string[] {
  if (typeof dockerfile === 'string' && linesOfStages(cleanText(dockerfile)).length === 0)
    throw new ApiError(
      'invalid_request',
      "dockerfile: it has no FROM. Give the file's text, or {path} for one in the context.",
    )
  try {
    return typeof devcontainer === 'string' ? parseDevcontainer(devcontainer).warnings : []
  } catch (error) {
    throw error instanceof BuildFailure ? new ApiError('invalid_request', error.message) : error
  }
}
