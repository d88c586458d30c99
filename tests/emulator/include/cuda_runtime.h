// The part of CUDA that treemill uses, on the CPU.
#pragma once
#include "emulated_device.h"
#include "emulated_host.h"
