# Decides whether nvcc can be used, and for which cards. Neither an old compiler nor an old card is
# an error: treemill.cards says at run time what the build lacks.

# Sets `result` to why `nvcc` cannot build treemill, or to nothing.
function(find_cuda_obstacle nvcc result)
  set(${result} "" PARENT_SCOPE)
  if(NOT nvcc)
    set(${result} "nvcc was not on PATH" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(version MATCHES "release ([0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS 13)
    set(${result} "nvcc was of CUDA ${CMAKE_MATCH_1}, and 13 is needed" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${nvcc} -std=c++20 -x cu -c /dev/null -o /dev/null
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} "nvcc could not compile with the host's C++ compiler" PARENT_SCOPE)
  endif()
endfunction()

# Sets `result` to the architectures of this machine's supported cards. A card that is newer than
# nvcc gets the latest before it, and with no card it is the oldest: their PTX runs on later ones.
function(find_cuda_architectures nvcc result)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(SORT known COMPARE NATURAL)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" cards "${cards}")
  list(TRANSFORM cards REPLACE "[.\n]" "")
  set(chosen "")
  foreach(card IN LISTS cards)
    set(nearest "")
    foreach(code IN LISTS known)
      if(code GREATER_EQUAL 75 AND code LESS_EQUAL card)
        set(nearest ${code})
      endif()
    endforeach()
    list(APPEND chosen ${nearest})
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  if(NOT chosen)
    set(chosen 75)
  endif()
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()
