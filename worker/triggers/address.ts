// A trigger's URL. It has a tag, so that a made-up one is refused before it can make an object.
import { base64url } from 'jose'
import { ApiError } from '../../protocol/errors.ts'
import { isSameSecret } from '../../protocol/signing.ts'
import type { Env } from '../env.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

export function noTrigger(): ApiError {
  return new ApiError('trigger_not_found', 'There is no such trigger.')
}

export async function hookOf(env: Env, projectId: string, triggerId: string): Promise<string> {
  const tag = base64url.encode((await deriveKey(env, `hook ${projectId} ${triggerId}`)).subarray(0, 12))
  return `${projectId}.${triggerId}.${tag}`
}

/** They are only a claim until `admitHook` has checked the tag. */
export function idsOf(hook: string): { projectId: string; triggerId: string } {
  const [projectId = '', triggerId = ''] = hook.slice(0, 100).split('.')
  return { projectId, triggerId }
}

/** Returns its project. */
export async function admitHook(env: Env, hook: string): Promise<string> {
  const { projectId, triggerId } = idsOf(hook)
  if (!(await isSameSecret(hook, await hookOf(env, projectId, triggerId)))) throw noTrigger()
  return projectId
}
